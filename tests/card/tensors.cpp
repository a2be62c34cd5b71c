#include "tensors.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "card.h"

namespace card {
namespace {

using at::Tensor;
using std::optional;

struct Uncounted final : c10::Allocator {
  c10::DataPtr allocate(std::size_t size) override {
    void* const data = c10::alloc_cpu(size);
    return {data, data, c10::free_cpu, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return c10::free_cpu; }
  void copy_data(void* to, const void* from, std::size_t count) const override {
    default_copy_data(to, from, count);
  }
};

Uncounted uncounted;
std::recursive_mutex working;

c10::Allocator* allocator() {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  return c10::cuda::CUDACachingAllocator::get();
}

Tensor empty(c10::IntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout>,
             optional<at::Device> device, optional<bool>, optional<at::MemoryFormat> format) {
  const c10::cuda::OptionalCUDAGuard guard(device);
  return at::detail::empty_generic(sizes, allocator(), c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                   c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     optional<at::ScalarType> dtype, optional<at::Layout>,
                     optional<at::Device> device, optional<bool>) {
  const c10::cuda::OptionalCUDAGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, allocator(),
                                           c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                           c10::dtype_or_default(dtype));
}

// Gives a storage on the card `size` new bytes, which start with those at `source`.
void replace_bytes(const Tensor& tensor, std::size_t size, const void* source, std::size_t known) {
  const c10::cuda::CUDAGuard guard(tensor.device());
  c10::DataPtr fresh = allocator()->allocate(size);
  if (known > 0) cudaMemcpyAsync(fresh.get(), source, known, cudaMemcpyDefault, nullptr);
  tensor.storage().set_data_ptr_noswap(std::move(fresh));
  tensor.storage().set_nbytes(size);
}

const Tensor& resize_(const Tensor& tensor, c10::IntArrayRef sizes,
                      optional<at::MemoryFormat> format) {
  if (tensor.sizes() == sizes && !format) return tensor;
  const c10::Storage& storage = tensor.storage();
  const std::size_t needed =
      at::detail::computeStorageNbytesContiguous(sizes, tensor.itemsize(), tensor.storage_offset());
  if (needed > storage.nbytes()) replace_bytes(tensor, needed, storage.data(), storage.nbytes());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  if (format) tensor.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return tensor;
}

// The host waits for a copy to or from itself, unless it is told not to. It cannot help waiting
// for one into memory that is not pinned.
Tensor& copy_(Tensor& to, const Tensor& from, bool non_blocking) {
  if (from.is_meta())
    TORCH_CHECK_NOT_IMPLEMENTED(false, "Cannot copy out of meta tensor; no data!");
  if (to.is_meta() || to.numel() == 0) return to;
  const c10::cuda::CUDAGuard guard(to.is_cuda() ? to.device() : from.device());
  const bool waits =
      to.is_cpu() ? !non_blocking || !to.is_pinned() : from.is_cpu() && !non_blocking;
  count_launch(guard.current_device().index());
  if (waits) cudaStreamSynchronize(nullptr);
  AtWork work;
  work.reach(to).copy_(work.reach(from));
  return to;
}

}  // namespace

AtWork::AtWork() : one_at_a_time_(working), usual_(c10::GetCPUAllocator()) {
  // At the lowest priority that takes, since a priority can never be lowered again.
  for (;; ++priority_) {
    c10::SetCPUAllocator(&uncounted, priority_);
    if (c10::GetCPUAllocator() == &uncounted) return;
  }
}

AtWork::~AtWork() { c10::SetCPUAllocator(usual_, priority_); }

Tensor AtWork::reach(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cuda()) return tensor;
  const c10::cuda::CUDAGuard guard(tensor.device());
  c10::Storage& storage = storages_[tensor.storage().unsafeGetStorageImpl()];
  if (!storage) {
    storage = {c10::Storage::use_byte_size_t(), tensor.storage().nbytes(),
               c10::DataPtr(behind(tensor.storage().data(), tensor.get_device()), c10::kCPU),
               &uncounted, true};
  }
  Tensor twin = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  twin.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  twin._set_conj(tensor.is_conj());
  twin._set_neg(tensor.is_neg());
  return twin;
}

Tensor to_card(const Tensor& result) {
  if (!result.defined()) return result;
  Tensor copy =
      result.is_non_overlapping_and_dense()
          ? empty_strided(result.sizes(), result.strides(), result.scalar_type(), {}, {}, {})
          : empty(result.sizes(), result.scalar_type(), {}, {}, {}, {});
  AtWork work;
  work.reach(copy).copy_(result);
  return copy;
}

void follow_resize(const Tensor& tensor, const Tensor& reached) {
  if (!tensor.defined() || !tensor.is_cuda()) return;
  const c10::Storage& bytes = reached.storage();
  if (bytes.data() != behind(tensor.storage().data(), tensor.get_device())) {
    replace_bytes(tensor, bytes.nbytes(), bytes.data(), bytes.nbytes());
  }
  if (tensor.sizes() == reached.sizes() && tensor.strides() == reached.strides()) return;
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(reached.sizes(), reached.strides(),
                                                      reached.storage_offset());
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize_);
  library.impl("copy_", copy_);
}

}  // namespace card
