// Tensors on the card, and the CPU tensors through which its operators reach their bytes.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <map>
#include <mutex>

namespace card {

// While it lives, this thread is the card at work. What it allocates on the CPU stands for
// registers, so nobody counts it, and it sets off no collection.
class AtWork {
 public:
  AtWork();
  ~AtWork();

  // A CPU tensor over the bytes of one that is on the card. Any other comes back as it is.
  at::Tensor reach(const at::Tensor& tensor);

 private:
  const std::lock_guard<std::recursive_mutex> one_at_a_time_;
  const c10::impl::ExcludeDispatchKeyGuard plain_{
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset};
  c10::Allocator* const usual_;
  std::uint8_t priority_ = 0;
  std::map<const c10::StorageImpl*, c10::Storage> storages_;
};

// A copy on the current card.
at::Tensor to_card(const at::Tensor& result);

// Gives `tensor` the shape, and if need be the new bytes, that a kernel gave its `reached` twin.
void follow_resize(const at::Tensor& tensor, const at::Tensor& reached);

}  // namespace card
