// Conversions between R's values and LibTorch's.
#pragma once

#include <ATen/core/Tensor.h>

#include "libtorch/convlstm/stack.h"
#include "r/values.h"

namespace torchmem::r {

// A torch_tensor, or NULL for an undefined tensor; and back.
at::Tensor as_tensor(SEXP tensor);
Rcpp::RObject wrap_tensor(const at::Tensor& tensor);

// A double array's own memory, seen with its own dimensions or with a view's `sizes`, `strides`
// and `offset`.
at::Tensor borrow_array(SEXP array);
at::Tensor borrow_view(const Rcpp::List& view);
Rcpp::NumericVector new_array(at::IntArrayRef sizes);
Rcpp::NumericVector copy_to_array(const at::Tensor& tensor);

// From what new_stack() in R makes. `convert` takes each parameter, or NULL.
convlstm::Stack as_stack(const Rcpp::List& stack, const std::function<at::Tensor(SEXP)>& convert);

}  // namespace torchmem::r
