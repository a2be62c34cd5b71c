#include "convert.h"

using namespace torchmem;
using namespace torchmem::r;

namespace {

convlstm::State as_state(const Rcpp::List& state) {
  if (state.size() == 0) return {};
  return {as_tensor(state.at(0)), as_tensor(state.at(1))};
}

Rcpp::List wrap_state(const convlstm::State& state) {
  return Rcpp::List::create(wrap_tensor(state.h), wrap_tensor(state.c));
}

}  // namespace

// [[Rcpp::export(rng = false)]]
Rcpp::List native_convlstm(const Rcpp::List& stack, SEXP x, const Rcpp::List& states,
                           SEXP lengths) {
  return guarded([&] {
    std::vector<convlstm::State> initial;
    for (const Rcpp::List state : states) initial.push_back(as_state(state));
    const convlstm::StackOutputs out =
        run_stack(as_stack(stack, as_tensor), as_tensor(x), initial, as_indices(lengths));
    const auto layers = static_cast<R_xlen_t>(out.y.size());
    Rcpp::List outputs(layers);
    Rcpp::List finals(layers);
    for (R_xlen_t i = 0; i < layers; ++i) {
      outputs[i] = wrap_tensor(out.y[i]);
      finals[i] = wrap_state(out.states[i]);
    }
    return Rcpp::List::create(outputs, finals);
  });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_convlstm_cell(const Rcpp::List& stack, SEXP x, const Rcpp::List& state) {
  return guarded([&] {
    return wrap_state(run_cell(as_stack(stack, as_tensor), as_tensor(x), as_state(state)));
  });
}
