// Lends the core LibTorch's allocator.
#pragma once

#include "libtorch/convlstm/prepared_weights.h"

namespace torchmem::convlstm {

// For one pass of the layer that has this weight, on its device.
class TensorHost final : public Host {
 public:
  // `prepared` may be null.
  TensorHost(const at::Tensor& weight, PreparedWeights* prepared);

  at::Tensor empty(at::IntArrayRef sizes, at::ScalarType dtype) const;

  Block allocate(Type type, Index count) override;
  Index headroom(Index wanted) override;
  std::shared_ptr<PreparedWeight> prepared_weight(const std::string& layout, Type type,
                                                  Index count) override;

 private:
  const at::Tensor& weight_;
  PreparedWeights* const prepared_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace torchmem::convlstm
