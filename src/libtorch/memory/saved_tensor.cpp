#include "libtorch/memory/saved_tensor.h"

namespace torchmem::memory {
namespace {

// The graph holds a parameter anyway. Any other tensor would bring its history, and so a cycle.
bool is_parameter(const at::Tensor& tensor) { return tensor.requires_grad() && tensor.is_leaf(); }

}  // namespace

void Version::check(const at::Tensor& tensor) const {
  TORCH_CHECK(is_current(),
              "one of the variables needed for gradient computation has been modified by an "
              "inplace operation: [",
              tensor.toString(), " ", tensor.sizes(), "] is at version ", now(),
              "; expected version ", was_, " instead.");
}

SavedTensor::SavedTensor(const at::Tensor& tensor)
    : tensor_(is_parameter(tensor) ? tensor : tensor.tensor_data()), version_(tensor) {
  SpillStore& store = SpillStore::instance();
  if (store.is_on() && !tensor_.is_same(tensor) && tensor_.has_storage()) {
    record_ = store.hold(tensor_.storage());
  }
}

SavedTensor::~SavedTensor() {
  if (record_ != nullptr) SpillStore::instance().forget(record_);
}

at::Tensor SavedTensor::get() const {
  version_.check(tensor_);
  at::Tensor result = tensor_.tensor_data();
  if (record_ != nullptr) SpillStore::instance().bring_back(*record_);
  return result;
}

void SavedTensor::visit_held(FunctionRef<void(const at::Tensor&)> visit) const {
  const bool is_spilled = record_ != nullptr && SpillStore::instance().is_spilled(*record_);
  if (!is_spilled) visit(tensor_);
}

}  // namespace torchmem::memory
