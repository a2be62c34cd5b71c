// Stacks, states and results between R and either host, whose structs have the same fields.
// `convert` makes the host's tensor from a torch_tensor or NULL, and `wrap` does the reverse.
#pragma once

#include "core/convlstm/cell.h"
#include "core/convlstm/wiring.h"
#include "r/values.h"

namespace torchmem::r {

// These two serve a stack of sizes too.
inline convlstm::CellSpec read_cell(const Rcpp::List& layer) {
  return convlstm::cell_named(get<std::string>(layer, "cell"),
                              get<std::string>(layer, "activation"),
                              get<std::string>(layer, "recurrent_activation"));
}

template <class Stack>
void read_settings(const Rcpp::List& stack, Stack& result) {
  for (const std::int64_t wraps : as_indices(field(stack, "circular"))) {
    result.circular.push_back(wraps != 0);
  }
  const Rcpp::NumericVector dropout(field(stack, "dropout"));
  result.dropout = {dropout["dropout"], dropout["input_dropout"], dropout["recurrent_dropout"]};
  const auto text = [&](const char* name) { return get<std::string>(stack, name); };
  result.returns = convlstm::returns_named(text("outputs"));
  result.options =
      convlstm::options_named(text("memory"), text("convolution"), text("isa"), text("cuda"));
}

// From what new_stack() in R makes.
template <class Stack, class Convert>
Stack read_stack(const Rcpp::List& stack, const Convert& convert) {
  Stack result;
  for (const Rcpp::List layer : Rcpp::List(field(stack, "layers"))) {
    result.layers.push_back({{},
                             as_indices(field(layer, "dilation")),
                             as_indices(field(layer, "stride")),
                             read_cell(layer)});
    for (const Rcpp::List direction : Rcpp::List(field(layer, "directions"))) {
      result.layers.back().directions.push_back({convert(field(direction, "weight")),
                                                 convert(field(direction, "bias")),
                                                 convert(field(direction, "peephole"))});
    }
  }
  read_settings(stack, result);
  return result;
}

// From list(h, c), from list(h), or from an empty list for zeros.
template <class State, class Convert>
State read_state(const Rcpp::List& state, const Convert& convert) {
  const auto part = [&](R_xlen_t i) { return convert(i < state.size() ? state[i] : R_NilValue); };
  return {part(0), part(1)};
}

template <class State, class Convert>
std::vector<State> read_states(const Rcpp::List& states, const Convert& convert) {
  std::vector<State> result;
  for (const Rcpp::List state : states) result.push_back(read_state<State>(state, convert));
  return result;
}

template <class State, class Wrap>
Rcpp::List wrap_state(const State& state, const Wrap& wrap) {
  if (!state.c.defined()) return Rcpp::List::create(wrap(state.h));
  return Rcpp::List::create(wrap(state.h), wrap(state.c));
}

// list(outputs, states), each with an element for each layer.
template <class Outputs, class Wrap>
Rcpp::List wrap_outputs(const Outputs& out, const Wrap& wrap) {
  const auto layers = static_cast<R_xlen_t>(out.y.size());
  Rcpp::List outputs(layers);
  Rcpp::List finals(layers);
  for (R_xlen_t i = 0; i < layers; ++i) {
    outputs[i] = wrap(out.y[i]);
    finals[i] = wrap_state(out.states[i], wrap);
  }
  return Rcpp::List::create(outputs, finals);
}

}  // namespace torchmem::r
