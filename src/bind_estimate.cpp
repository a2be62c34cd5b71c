#include "core/convlstm/dry_run.h"
#include "values.h"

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
  result.options = convlstm::options_named(text("memory"), text("convolution"), text("isa"));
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
    const convlstm::StepMemory step = dry_run(
        as_dry_stack(stack), as_indices(input),
        {get<bool>(device, "is_cpu"),
         {exchange_threads(0), get<bool>(device, "has_aten")},
         get<bool>(device, "fused_gates"),
         static_cast<convlstm::Index>(std::clamp(get<double>(device, "room"), 0.0, kAmpleRoom))});
    return Rcpp::NumericVector::create(
        Named("peak") = static_cast<double>(step.peak),
        Named("garbage") = static_cast<double>(step.outputs),
        Named("activations") = static_cast<double>(step.activations));
  });
}
