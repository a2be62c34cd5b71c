// Lends the core LibTorch's allocator.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>

#include "libtorch/convlstm/prepared_weights.h"

namespace torchmem::convlstm {

// For one pass of the layer that has this weight, on its device. Meanwhile this thread's tensor
// operations are out of the sight of autograd and autocast.
class TensorHost final : public Host {
 public:
  explicit TensorHost(const at::Tensor& weight, PreparedWeights* prepared = nullptr);

  at::Tensor empty(at::IntArrayRef sizes, Type type) const;
  at::Tensor new_tape(Index size, Type type) const { return empty({size}, type); }

  Block allocate(Type type, Index count) override;
  Index headroom(Index wanted) override;
  std::shared_ptr<PreparedWeight> prepared_weight(const std::string& layout, Type type,
                                                  Index count) override;

 private:
  const at::Tensor& weight_;
  PreparedWeights* const prepared_;
  const c10::DeviceGuard on_device_;
  const at::AutoDispatchBelowADInplaceOrView no_autograd_;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  std::unique_lock<std::mutex> lock_;
};

}  // namespace torchmem::convlstm
