// Conversions between R's values and LibTorch's.
#pragma once

#include <ATen/core/Tensor.h>

#include "libtorch/convlstm/stack.h"
#include "r/values.h"

namespace torchmem::r {

// A torch_tensor, or NULL for an undefined tensor; and back.
at::Tensor as_tensor(SEXP tensor);
Rcpp::RObject wrap_tensor(const at::Tensor& tensor);

// From what new_stack() in R makes. `convert` takes each parameter, or NULL.
convlstm::Stack as_stack(const Rcpp::List& stack, const std::function<at::Tensor(SEXP)>& convert);

}  // namespace torchmem::r
