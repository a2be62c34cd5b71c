#include "r/torch_handles.h"

#define IMPORT_TORCH
#include <torch.h>

namespace torchmem::r {

void* tensor_address(SEXP tensor) {
  const auto* handle = static_cast<XPtrTorchTensor*>(R_ExternalPtrAddr(tensor));
  return handle != nullptr ? handle->get() : nullptr;
}

SEXP adopt_tensor(void* tensor) {
  const XPtrTorchTensor owner(tensor);
  return operator_sexp_tensor(&owner);
}

}  // namespace torchmem::r
