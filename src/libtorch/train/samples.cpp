#include "libtorch/train/samples.h"

#include <ATen/ops/empty.h>

namespace torchmem::train {

at::Tensor Scaling::apply(const at::Tensor& values) const { return values.sub(centre).div_(scale); }

at::Tensor Scaling::invert(const at::Tensor& values) const {
  return values.mul(scale).add_(centre);
}

at::Tensor gather(const at::Tensor& source, at::IntArrayRef rows, const Scaling& scaling,
                  at::Device device) {
  std::vector<std::int64_t> sizes = source.sizes().vec();
  sizes[0] = static_cast<std::int64_t>(rows.size());
  const at::Tensor chosen = at::empty(sizes, at::kFloat);
  // index_select() would first make all of `source` contiguous.
  for (std::int64_t i = 0; i < sizes[0]; ++i) chosen[i].copy_(scaling.apply(source[rows[i]]));
  return chosen.to(device);
}

}  // namespace torchmem::train
