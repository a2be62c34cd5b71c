// Feeds a network from arrays that belong to the host, a few samples at a time.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <vector>

namespace torchmem::train {

// The network sees (values - centre) / scale. All three are float64, on the CPU.
struct Source {
  // (sample, time, channel, height, width), with any strides, so that overlapping windows of one
  // series need no copy.
  at::Tensor values;
  at::Tensor centre, scale;  // (channel, 1, 1)
};

// What a network reads. With a window of W frames and H leads:
struct Inputs {
  Source x;                   // W steps
  std::vector<Source> known;  // W + H - 1 steps; a grid of 1 x 1 stands for every cell
};

// The chosen rows, scaled, as float32. Missing values stay NaN.
at::Tensor gather(const Source& source, at::IntArrayRef rows, at::Device device);
std::vector<at::Tensor> gather(const std::vector<Source>& sources, at::IntArrayRef rows,
                               at::Device device);

// `values` as dense float32 on `device`, without waiting for the work that is queued there.
at::Tensor upload(const at::Tensor& values, at::Device device);

// Calls `visit(first, rows)` for each run of at most `size` rows.
template <class Visit>
void for_each_piece(at::IntArrayRef rows, std::size_t size, const Visit& visit) {
  for (std::size_t first = 0; first < rows.size(); first += size) {
    visit(static_cast<std::int64_t>(first), rows.slice(first, std::min(size, rows.size() - first)));
  }
}

}  // namespace torchmem::train
