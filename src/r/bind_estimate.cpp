#include "core/convlstm/cuda/choice.h"
#include "core/convlstm/dry_run.h"
#include "core/error.h"
#include "core/memory/live_meter.h"
#include "core/memory/process.h"
#include "core/threads.h"
#include "r/stack_values.h"

using namespace torchmem;
using namespace torchmem::r;

namespace {

// From what outline_stack() in R makes.
convlstm::DryStack as_dry_stack(const Rcpp::List& stack) {
  convlstm::DryStack result;
  for (const Rcpp::List layer : Rcpp::List(field(stack, "layers"))) {
    result.layers.push_back(
        {{as_indices(field(layer, "weight")), as_indices(field(layer, "dilation")),
          as_indices(field(layer, "stride")), read_cell(layer)},
         get<std::size_t>(layer, "directions"),
         get<bool>(layer, "peephole"),
         get<bool>(layer, "trains")});
  }
  read_settings(stack, result);
  result.type = static_cast<convlstm::Type>(get<int>(stack, "type") - 1);
  return result;
}

}  // namespace

// The bytes of a step. Nothing is allocated, and the device need not exist.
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
    target.spills = get<bool>(device, "spills");
    const bool trains = std::any_of(layers.layers.begin(), layers.layers.end(),
                                    [](const convlstm::DryLayer& layer) { return layer.trains; });
    // The number of the card, where the fused kernels could run on it. R torch always allows TF32.
    for (const std::int64_t card : as_indices(field(device, "card"))) {
      target.fused_backend = [&, card](const convlstm::LayerShape& shape, bool peephole) {
        return convlstm::cuda::foreseen_backend(
            {shape, layers.type, static_cast<int>(card), true, trains, peephole},
            layers.options.gpu);
      };
    }
    const convlstm::StepMemory step = dry_run(layers, as_indices(input), target);
    return Rcpp::NumericVector::create(
        Named("peak") = static_cast<double>(step.peak),
        Named("live") = static_cast<double>(step.live),
        Named("garbage") = static_cast<double>(step.outputs),
        Named("activations") = static_cast<double>(step.activations));
  });
}

// `device` is a name that native_device() has given. `peaks` are the two that the meter starts
// from.
// [[Rcpp::export(rng = false)]]
void native_start_meter(const std::string& device, const std::vector<double>& peaks,
                        const std::vector<bool>& marked) {
  guarded([&] {
    const auto bytes = [&](std::size_t i) {
      return std::isfinite(peaks.at(i)) ? static_cast<memory::Bytes>(peaks[i]) : memory::kNoLimit;
    };
    memory::Manager& manager = memory::manager();
    memory::Pool* const pool = manager.find(device);
    if (pool == nullptr) throw InputError("There is no device ", device, " to measure.");
    memory::Active<memory::LiveMeter>::exchange(std::make_shared<memory::LiveMeter>(
        manager, *pool, memory::LiveMeter::Reading{bytes(0), bytes(1), {}}, marked));
  });
}

// NULL if no meter was running.
// [[Rcpp::export(rng = false)]]
SEXP native_stop_meter() {
  const auto meter = memory::Active<memory::LiveMeter>::exchange(nullptr);
  if (!meter) return R_NilValue;
  const memory::LiveMeter::Reading reading = meter->reading();
  return Rcpp::List::create(
      Rcpp::Named("peaks") = Rcpp::NumericVector::create(static_cast<double>(reading.peak),
                                                         static_cast<double>(reading.marked_peak)),
      Rcpp::Named("requests") =
          Rcpp::NumericVector(reading.requests.begin(), reading.requests.end()));
}
