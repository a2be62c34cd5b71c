#include "core/convlstm/cpu/select.h"

#include <optional>

#include "core/convlstm/cpu/planar.h"
#include "core/convlstm/cpu/winograd/backend.h"
#include "core/convlstm/cpu/winograd/choice.h"
#include "core/convlstm/view_checks.h"
#include "core/error.h"

namespace torchmem::convlstm::cpu {
namespace {

// ATen wastes no lanes on a tiny grid and no work on padding. But it fills its lanes with channels,
// each of its calls has a price, and its results take a trip through memory to reach the gates.
Index aten_cost(const LayerShape& shape, const kernels::CpuKernels& kernels) {
  constexpr Index kCallCost = 300'000;
  constexpr Index kResultCost = 185;
  const Index channels = std::max<Index>(shape.inputs, 4) + std::max(shape.hidden, kernels.lanes);
  const Index gate_vectors = ceil_div(kernels::kColumns * shape.hidden, kernels.lanes);
  return shape.pixels() * gate_vectors * (channels * shape.taps() + kResultCost) +
         kCallCost / shape.batch;
}

// That of the cheapest direct algorithm.
Index direct_cost(const LayerShape& shape, const kernels::CpuKernels& kernels,
                  const Resources& resources) {
  const Index planar = planar_cost(shape, kernels);
  const bool may_defer = resources.has_aten && resources.type == Type::kFloat32;
  return may_defer ? std::min(planar, aten_cost(shape, kernels)) : planar;
}

// Nothing where a direct algorithm is to run.
std::optional<winograd::Tiling> winograd_tiling(const LayerShape& shape, const Options& options,
                                                const Resources& resources, Index allowed) {
  const bool is_forced = options.convolution == Convolution::kWinograd;
  if (allowed == 0 || !(is_forced || options.convolution == Convolution::kAuto)) return {};
  // After ReLU, h has no bound, so only the tiles that amplify no error are safe.
  if (shape.cell.activation == kernels::kRelu) allowed = 1;
  const kernels::CpuKernels& kernels = find_kernels(options.isa);
  winograd::Tiling tiling = winograd::choose_tiling(shape, kernels, allowed);
  if (is_forced || cost(tiling) < direct_cost(shape, kernels, resources)) return tiling;
  return {};
}

}  // namespace

const kernels::CpuKernels& find_kernels(const std::string& isa) {
  std::string names;
  for (const kernels::CpuKernels* candidate : kernels::supported_kernels()) {
    if (isa == "auto" || isa == candidate->isa) return *candidate;
    names += std::string(", ") + candidate->isa;
  }
  throw InputError("The instruction set must be one of auto", names, " on this processor, not ",
                   isa, ".");
}

Index allowed_amplification(const LayerShape& shape, const Options& options,
                            const Resources& resources, const winograd::Operands& operands) {
  check_lengths(shape);
  const auto tiling = winograd_tiling(shape, options, resources, winograd::kMostAmplification);
  if (!tiling) return 0;
  return winograd::allowed_amplification(shape, operands, tiling->kernels,
                                         std::max(resources.threads, 1));
}

std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const Options& options,
                                              const Resources& resources, Index allowed) {
  const kernels::CpuKernels& kernels = find_kernels(options.isa);
  const Convolution choice = options.convolution;
  if (choice == Convolution::kAten) {
    if (resources.has_aten) return nullptr;
    throw InputError(
        "The convolution must not be \"aten\": this build's fused op has no such one.");
  }
  check_lengths(shape);
  const int threads = std::max(resources.threads, 1);
  if (const auto tiling = winograd_tiling(shape, options, resources, allowed)) {
    return winograd::make_backend(*tiling, resources.type, threads);
  }
  return choice == Convolution::kPlanar ||
                 planar_cost(shape, kernels) == direct_cost(shape, kernels, resources)
             ? make_planar(shape, kernels, resources.type, threads)
             : nullptr;
}

}  // namespace torchmem::convlstm::cpu
