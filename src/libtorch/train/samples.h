// Feeds a network from arrays that belong to the host, a few samples at a time.
#pragma once

#include <ATen/core/Tensor.h>

namespace torchmem::train {

// The network sees (value - centre) / scale.
struct Scaling {
  at::Tensor centre, scale;  // (channels, 1, 1), float64, on the CPU

  at::Tensor apply(const at::Tensor& values) const;
  at::Tensor invert(const at::Tensor& values) const;
};

// The chosen rows of `source`, scaled, as float32. `source` is float64 and may have any strides, so
// overlapping windows of one series need no copy. Missing values stay NaN.
at::Tensor gather(const at::Tensor& source, at::IntArrayRef rows, const Scaling& scaling,
                  at::Device device);

}  // namespace torchmem::train
