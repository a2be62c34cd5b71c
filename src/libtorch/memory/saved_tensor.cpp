#include "libtorch/memory/saved_tensor.h"

#include "libtorch/memory/spill/pager.h"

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
  // A snapshot or a copy has been through no operation.
  if (tensor_.has_storage()) Pager::instance().introduce(tensor_.storage(), TensorKind::kOther);
}

at::Tensor SavedTensor::get() const {
  version_.check(tensor_);
  return tensor_.tensor_data();
}

}  // namespace torchmem::memory
