#include "libtorch/memory/checkpoint/storages.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/COW.h>

namespace torchmem::checkpoint {
namespace {

at::Tensor bytes_of(const c10::Storage& storage) {
  return at::empty({0}, at::TensorOptions(storage.device()).dtype(at::kByte)).set_(storage);
}

}  // namespace

bool is_constant(const at::Tensor& tensor) {
  return !tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

bool is_followed(const at::Tensor& tensor) {
  return !is_constant(tensor) && tensor.has_storage() && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && !tensor.is_meta() && !tensor._is_zerotensor();
}

at::Tensor with_storage(const at::Tensor& tensor, c10::Storage storage) {
  auto copy = tensor.unsafeGetTensorImpl()->shallow_copy_and_detach(c10::VariableVersion(0), true);
  copy->set_storage_keep_dtype(std::move(storage));
  return at::Tensor(std::move(copy));
}

at::Tensor hollow(const at::Tensor& tensor) {
  return with_storage(tensor, {{}, 0, c10::DataPtr(nullptr, tensor.device())});
}

c10::Storage copy_of(const c10::Storage& storage) { return bytes_of(storage).clone().storage(); }

c10::Storage snapshot_of(const c10::Storage& storage) {
  if (storage.allocator() == nullptr) return copy_of(storage);
  c10::Storage shared(c10::impl::cow::lazy_clone_storage(*storage.unsafeGetStorageImpl()));
  return shared ? shared : copy_of(storage);
}

at::Tensor checksum_of(const c10::Storage& storage) {
  // A prime, so that the columns of a tensor do not line up with the sums.
  constexpr std::int64_t kSums = 31;
  constexpr std::int64_t kRow = kSums * sizeof(std::int64_t);
  const at::Tensor bytes = bytes_of(storage);
  const std::int64_t rows = bytes.numel() / kRow;
  const at::Tensor rest = bytes.slice(0, rows * kRow);
  if (rows == 0) return rest.clone();
  const at::Tensor words = bytes.slice(0, 0, rows * kRow).view(at::kLong).view({rows, kSums});
  return at::cat({words.sum(0).view(at::kByte), rest});
}

}  // namespace torchmem::checkpoint
