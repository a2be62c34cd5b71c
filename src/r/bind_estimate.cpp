#include "core/convlstm/cuda/choice.h"
#include "core/convlstm/dry_run.h"
#include "core/threads.h"
#include "r/values.h"

using namespace torchmem;
using namespace torchmem::r;

namespace {

template <class Value>
Value get(const Rcpp::List& list, const char* name) {
  return Rcpp::as<Value>(field(list, name));
}

// From what outline_stack() in R makes.
convlstm::DryStack as_dry_stack(const Rcpp::List& stack) {
  convlstm::DryStack result;
  for (const Rcpp::List layer : Rcpp::List(field(stack, "layers"))) {
    result.layers.push_back({as_indices(field(layer, "weight")),
                             as_indices(field(layer, "dilation")),
                             get<std::size_t>(layer, "directions"), get<bool>(layer, "peephole")});
  }
  for (const std::int64_t wraps : as_indices(field(stack, "circular"))) {
    result.circular.push_back(wraps != 0);
  }
  const auto text = [&](const char* name) { return get<std::string>(stack, name); };
  result.dropout = get<double>(stack, "dropout") > 0;
  result.returns = convlstm::returns_named(text("outputs"));
  result.options =
      convlstm::options_named(text("memory"), text("convolution"), text("isa"), text("cuda"));
  result.type = static_cast<convlstm::Type>(get<int>(stack, "type") - 1);
  return result;
}

}  // namespace

// The bytes of a training step. Nothing is allocated, and the device need not exist.
// [[Rcpp::export(rng = false)]]
Rcpp::NumericVector native_dry_run(const Rcpp::List& stack, SEXP input, const Rcpp::List& device) {
  using Rcpp::Named;
  constexpr double kAmpleRoom = 1e18;
  return guarded([&] {
    const convlstm::DryStack layers = as_dry_stack(stack);
    convlstm::DryDevice target{
        get<bool>(device, "is_cpu"),
        {kernel_threads(exchange_threads(0)), get<bool>(device, "has_aten")},
        get<bool>(device, "fused_gates"),
        static_cast<convlstm::Index>(std::clamp(get<double>(device, "room"), 0.0, kAmpleRoom))};
    target.fills_gradients = get<bool>(device, "fills_gradients");
    // The number of the card, where the fused kernels could run on it. R torch always allows TF32.
    for (const std::int64_t card : as_indices(field(device, "card"))) {
      target.fused_backend = [&, card](const convlstm::LayerShape& shape, bool peephole) {
        return convlstm::cuda::foreseen_backend(
            {shape, layers.type, static_cast<int>(card), true, true, peephole}, layers.options.gpu);
      };
    }
    const convlstm::StepMemory step = dry_run(layers, as_indices(input), target);
    return Rcpp::NumericVector::create(
        Named("peak") = static_cast<double>(step.peak),
        Named("garbage") = static_cast<double>(step.outputs),
        Named("activations") = static_cast<double>(step.activations));
  });
}
