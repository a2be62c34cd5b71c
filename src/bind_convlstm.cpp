#include "convert.h"
#include "core/convlstm/sequence.h"
#include "core/error.h"
#include "libtorch/convlstm/checks.h"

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

// Bytes for one direction of each layer. Nothing is allocated, and the device need not exist.
// [[Rcpp::export(rng = false)]]
Rcpp::List native_footprints(const Rcpp::List& stack, SEXP input, bool on_cpu) {
  using convlstm::Memory;
  using Rcpp::Named;
  return guarded([&] {
    convlstm::Stack model = as_stack(stack, as_tensor);
    const std::vector<std::int64_t> sizes = as_indices(input);
    check_sizes(model, sizes, true);
    // Keeps every product of sizes within 64 bits.
    if (std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies<>()) > 1e13) {
      throw InputError("The input must have at most 1e13 values, not shape ",
                       at::IntArrayRef(sizes), ".");
    }
    Rcpp::List layers;
    for (std::size_t i = 0; i < model.layers.size(); ++i) {
      const at::Tensor& weight = model.layers[i].directions[0].weight;
      const convlstm::LayerShape shape = layer_shape(model, i, sizes);
      const auto bytes = [&](convlstm::Index count) {
        return static_cast<double>(count) * static_cast<double>(weight.element_size());
      };
      const auto in_mode = [&](Memory memory) {
        model.options.memory = memory;
        const at::ScalarType dtype = weight.scalar_type();
        const auto width = static_cast<double>(at::elementSize(convlstm::state_dtype(dtype)));
        const auto used =
            footprint(make_plan(shape, on_cpu ? at::kCPU : at::kCUDA, dtype, model.options, true));
        return Rcpp::NumericVector::create(Named("kept") = width * static_cast<double>(used.kept),
                                           Named("forward") = bytes(used.forward),
                                           Named("backward") = bytes(used.backward));
      };
      const convlstm::Index frames = shape.batch * shape.pixels();
      layers.push_back(Rcpp::List::create(Named("x") = bytes(frames * shape.steps * shape.inputs),
                                          Named("y") = bytes(frames * shape.steps * shape.hidden),
                                          Named("state") = bytes(2 * frames * shape.hidden),
                                          Named("weights") = bytes(weight.numel()),
                                          Named("store") = in_mode(Memory::kStore),
                                          Named("recompute") = in_mode(Memory::kRecompute)));
    }
    return layers;
  });
}

// [[Rcpp::export(rng = false)]]
double native_auto_share() { return convlstm::kHeadroomShare; }
