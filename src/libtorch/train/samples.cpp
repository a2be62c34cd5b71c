#include "libtorch/train/samples.h"

#include <ATen/ops/empty.h>

namespace torchmem::train {

at::Tensor gather(const Source& source, at::IntArrayRef rows, at::Device device) {
  std::vector<std::int64_t> sizes = source.values.sizes().vec();
  sizes[0] = static_cast<std::int64_t>(rows.size());
  const at::Tensor chosen = at::empty(sizes, at::kFloat);
  // index_select() would first make all of the values contiguous.
  for (std::int64_t i = 0; i < sizes[0]; ++i) {
    chosen[i].copy_(source.values[rows[i]].sub(source.centre).div_(source.scale));
  }
  return upload(chosen, device);
}

std::vector<at::Tensor> gather(const std::vector<Source>& sources, at::IntArrayRef rows,
                               at::Device device) {
  std::vector<at::Tensor> gathered;
  gathered.reserve(sources.size());
  for (const Source& source : sources) gathered.push_back(gather(source, rows, device));
  return gathered;
}

at::Tensor upload(const at::Tensor& values, at::Device device) {
  // CUDA has read pageable memory by the time that an asynchronous copy returns, so it may be
  // freed.
  return values.to(at::kFloat).contiguous().to(device, /*non_blocking=*/true);
}

}  // namespace torchmem::train
