#include "libtorch/r/convert.h"
#include "r/stack_values.h"

using namespace torchmem;
using namespace torchmem::r;

// [[Rcpp::export(rng = false)]]
Rcpp::List native_convlstm(const Rcpp::List& stack, SEXP x, const Rcpp::List& states,
                           SEXP lengths) {
  return guarded([&] {
    const auto initial = read_states<convlstm::State>(states, as_tensor);
    return wrap_outputs(
        run_stack(as_stack(stack, as_tensor), as_tensor(x), initial, as_indices(lengths)),
        wrap_tensor);
  });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_convlstm_cell(const Rcpp::List& stack, SEXP x, const Rcpp::List& state) {
  return guarded([&] {
    const auto before = read_state<convlstm::State>(state, as_tensor);
    return wrap_state(run_cell(as_stack(stack, as_tensor), as_tensor(x), before), wrap_tensor);
  });
}
