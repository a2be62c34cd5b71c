// Between R's tensors and lantern's.
#pragma once

#include <functional>

#include "lantern/stack.h"
#include "r/torch_handles.h"
#include "r/values.h"

namespace torchmem::r {

inline lantern::Tensor as_tensor(SEXP tensor) { return lantern::Tensor::borrow(as_handle(tensor)); }

inline Rcpp::RObject wrap_tensor(const lantern::Tensor& tensor) {
  return tensor.defined() ? adopt_tensor(tensor.new_handle()) : R_NilValue;
}

// From what new_stack() in R makes. `convert` takes each parameter, or NULL.
lantern::Stack as_stack(const Rcpp::List& stack,
                        const std::function<lantern::Tensor(SEXP)>& convert);

}  // namespace torchmem::r
