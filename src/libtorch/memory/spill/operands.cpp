#include "libtorch/memory/spill/operands.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>

#include "libtorch/memory/checkpoint/recorder.h"
#include "libtorch/memory/spill/pager.h"

namespace torchmem::memory {
namespace {

bool is_trained(const at::Tensor& tensor) {
  if (!tensor.requires_grad()) return false;
  return (tensor.is_view() ? tensor._base() : tensor).is_leaf();
}

}  // namespace

Operands::Operands(const void* operation)
    : operation_(reinterpret_cast<std::uintptr_t>(operation)), is_on_(Pager::instance().is_on()) {}

Operands::Operands(const void* operation, c10::ArrayRef<at::Tensor> inputs) : Operands(operation) {
  for (const at::Tensor& input : inputs) add(input, false);
  bring_back();
}

Operands::~Operands() {
  if (pinned_ == 0) return;
  Pager::instance().unpin({operands_.data(), pinned_}, checkpoint::open_region() == nullptr);
}

void Operands::add(const c10::IValue& value, bool is_written) {
  if (!is_on_) return;
  if (value.isTensor()) {
    add(value.toTensor(), is_written);
  } else if (value.isStorage()) {
    add(value.toStorage(), is_written);
  } else if (value.isList()) {
    for (const c10::IValue& each : value.toListRef()) add(each, is_written);
  }
}

void Operands::add(const at::Tensor& tensor, bool is_written) {
  if (!is_on_ || !tensor.defined()) return;
  const c10::TensorImpl* const parts = tensor.unsafeGetTensorImpl();
  if (tensor.is_sparse()) {
    const auto& sparse = static_cast<const at::SparseTensorImpl&>(*parts);
    for (const at::Tensor& part : {sparse.indices(), sparse.values()}) add(part, is_written);
  } else if (parts->is_sparse_compressed()) {
    const auto& sparse = static_cast<const at::SparseCsrTensorImpl&>(*parts);
    for (const at::Tensor& part :
         {sparse.compressed_indices(), sparse.plain_indices(), sparse.values()}) {
      add(part, is_written);
    }
  } else {
    add(tensor.has_storage() ? tensor.storage() : c10::Storage(), is_written);
    operands_.back().is_weight = operands_.back().storage && is_trained(tensor);
  }
}

void Operands::add(const c10::Storage& storage, bool is_written) {
  if (is_on_)
    operands_.push_back({Pager::can_move(storage) ? storage : c10::Storage(), is_written});
}

void Operands::bring_back() {
  if (!is_on_) return;
  Pager& pager = Pager::instance();
  const bool must_fetch = pager.pin(operation_, operands_, false);
  pinned_ = operands_.size();
  if (must_fetch) pager.bring_back(operands_);
}

void Operands::note_results_from(std::size_t first) {
  if (!is_on_) return;
  Pager::instance().pin(operation_ + 1, c10::ArrayRef<Operand>(operands_).slice(first), true);
  pinned_ = operands_.size();
}

}  // namespace torchmem::memory
