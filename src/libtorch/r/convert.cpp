#include "libtorch/r/convert.h"

#include <ATen/Parallel.h>

#include "r/stack_values.h"
#include "r/torch_handles.h"

namespace torchmem::r {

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

convlstm::Stack as_stack(const Rcpp::List& stack, const std::function<at::Tensor(SEXP)>& convert) {
  return read_stack<convlstm::Stack>(stack, convert);
}

}  // namespace torchmem::r
