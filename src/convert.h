// Conversions between R's values and the core's.
#pragma once

#include <ATen/core/Tensor.h>
#include <Rcpp.h>

#include "libtorch/convlstm/stack.h"

namespace torchmem::r {

// Rcpp names a condition after the exception's type, which with_native_errors() in R relies on.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct TorchError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Runs `body`, and takes the C++ backtrace out of LibTorch's errors.
template <class Body>
auto guarded(const Body& body) {
  try {
    return body();
  } catch (const c10::OutOfMemoryError& error) {
    throw OutOfMemory(error.what_without_backtrace());
  } catch (const c10::Error& error) {
    throw TorchError(error.what_without_backtrace());
  }
}

// NULL where `list` has no such element.
SEXP field(const Rcpp::List& list, const char* name);

std::vector<std::int64_t> as_indices(SEXP numbers);

// A torch_tensor, or NULL for an undefined tensor; and back.
at::Tensor as_tensor(SEXP tensor);
Rcpp::RObject wrap_tensor(const at::Tensor& tensor);

// A double array's own memory, seen with its own dimensions or with a view's `sizes`, `strides`
// and `offset`.
at::Tensor borrow_array(SEXP array);
at::Tensor borrow_view(const Rcpp::List& view);
Rcpp::NumericVector new_array(at::IntArrayRef sizes);
Rcpp::NumericVector copy_to_array(const at::Tensor& tensor);

// From what native_stack() in R makes. `convert` takes each parameter, or NULL.
convlstm::Stack as_stack(const Rcpp::List& stack, const std::function<at::Tensor(SEXP)>& convert);

}  // namespace torchmem::r
