#include "libtorch/convlstm/tensor_host.h"

#include "libtorch/convlstm/views.h"
#include "libtorch/memory/memory.h"
#include "libtorch/memory/pages.h"

namespace torchmem::convlstm {

TensorHost::TensorHost(const at::Tensor& weight, PreparedWeights* prepared)
    : weight_(weight), prepared_(prepared), on_device_(weight.device()) {
  if (prepared != nullptr) lock_ = std::unique_lock<std::mutex>(prepared->in_use_);
}

at::Tensor TensorHost::empty(at::IntArrayRef sizes, Type type) const {
  return memory::large_empty(sizes, at::device(weight_.device()).dtype(dtype_of(type)));
}

Block TensorHost::allocate(Type type, Index count) {
  const auto tensor = std::make_shared<at::Tensor>(empty({count}, type));
  const View view = view_of(*tensor, Leading::kNone);
  return {tensor, view.base, view.handle};
}

Index TensorHost::headroom(Index wanted) { return memory::headroom(weight_.device(), wanted); }

std::shared_ptr<PreparedWeight> TensorHost::prepared_weight(const std::string& layout, Type type,
                                                            Index count) {
  if (prepared_ == nullptr) return Host::prepared_weight(layout, type, count);
  PreparedWeights::Entry& entry = prepared_->entries_[weight_.unsafeGetTensorImpl()];
  entry.weight = weight_;
  std::shared_ptr<PreparedWeight>& found = entry.layouts[layout];
  if (!found) found = Host::prepared_weight(layout, type, count);
  return found;
}

}  // namespace torchmem::convlstm
