#include "libtorch/r/convert.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>

#include "core/error.h"
#include "r/stack_values.h"
#include "r/torch_handles.h"

namespace torchmem::r {
namespace {

at::Tensor borrow(SEXP array, at::IntArrayRef sizes, at::IntArrayRef strides, std::int64_t offset) {
  std::int64_t last = offset;
  for (std::size_t i = 0; i < sizes.size(); ++i) last += (sizes[i] - 1) * strides.at(i);
  if (TYPEOF(array) != REALSXP || offset < 0 || last >= Rf_xlength(array)) {
    throw InputError("An array of doubles must fill its dimensions, ", sizes, ", but does not.");
  }
  return at::from_blob(REAL(array) + offset, sizes, strides, at::kDouble);
}

}  // namespace

void rethrow_for_r() {
  try {
    throw;
  } catch (const c10::OutOfMemoryError& error) {
    throw OutOfMemory(error.what_without_backtrace());
  } catch (const c10::Error& error) {
    throw TorchError(error.what_without_backtrace());
  }
}

int exchange_threads(int count) {
  const int old = at::get_num_threads();
  if (count > 0 && count != old) at::set_num_threads(count);
  return old;
}

at::Tensor as_tensor(SEXP tensor) {
  const auto* found = static_cast<at::Tensor*>(as_handle(tensor));
  return found != nullptr ? *found : at::Tensor();
}

Rcpp::RObject wrap_tensor(const at::Tensor& tensor) {
  return tensor.defined() ? adopt_tensor(new at::Tensor(tensor)) : R_NilValue;
}

at::Tensor borrow_array(SEXP array) {
  std::vector<std::int64_t> sizes = as_indices(Rf_getAttrib(array, R_DimSymbol));
  if (sizes.empty()) sizes = {Rf_xlength(array)};
  std::vector<std::int64_t> strides{1};
  for (std::size_t i = 1; i < sizes.size(); ++i) strides.push_back(strides.back() * sizes[i - 1]);
  return borrow(array, sizes, strides, 0);
}

at::Tensor borrow_view(const Rcpp::List& view) {
  return borrow(field(view, "data"), as_indices(field(view, "sizes")),
                as_indices(field(view, "strides")), as_indices(field(view, "offset")).at(0));
}

Rcpp::NumericVector new_array(at::IntArrayRef sizes) {
  // R may fail to allocate, and its error must not jump over C++ frames.
  Rcpp::NumericVector array(
      Rcpp::unwindProtect([&] { return Rf_allocVector(REALSXP, c10::multiply_integers(sizes)); }));
  if (sizes.size() > 1) array.attr("dim") = Rcpp::IntegerVector(sizes.begin(), sizes.end());
  return array;
}

Rcpp::NumericVector copy_to_array(const at::Tensor& tensor) {
  Rcpp::NumericVector array = new_array(tensor.sizes());
  borrow_array(array).copy_(tensor.detach());
  return array;
}

convlstm::Stack as_stack(const Rcpp::List& stack, const std::function<at::Tensor(SEXP)>& convert) {
  return read_stack<convlstm::Stack>(stack, convert);
}

}  // namespace torchmem::r
