// What a checkpoint does to single tensors and their storages.
#pragma once

#include <ATen/core/TensorBody.h>

#include <unordered_map>

namespace torchmem::checkpoint {

using ValueId = std::size_t;
using Storages = std::unordered_map<ValueId, c10::Storage>;

// Undefined, or a number that was wrapped for one call. Neither can change.
bool is_constant(const at::Tensor& tensor);
// Whether it is a plain view of a storage, and not constant. Sparse tensors, for one, are not.
bool is_followed(const at::Tensor& tensor);

// The same type, shape and strides on another storage, with no history.
at::Tensor with_storage(const at::Tensor& tensor, c10::Storage storage);
// The same, on a storage without data.
at::Tensor hollow(const at::Tensor& tensor);
c10::Storage copy_of(const c10::Storage& storage);
// A copy that shares the data until either storage is written to, by whatever means. Where LibTorch
// cannot share it, as with borrowed memory such as an R array's, it is a plain copy.
c10::Storage snapshot_of(const c10::Storage& storage);
// A few sums of the storage's bytes, on its device, which all but surely differ after a write.
at::Tensor checksum_of(const c10::Storage& storage);

}  // namespace torchmem::checkpoint
