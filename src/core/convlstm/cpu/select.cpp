#include "core/convlstm/cpu/select.h"

#include <atomic>

#include "core/convlstm/cpu/parallel.h"
#include "core/convlstm/cpu/planar.h"
#include "core/convlstm/cpu/winograd/backend.h"
#include "core/convlstm/cpu/winograd/choice.h"
#include "core/convlstm/cpu/worker.h"
#include "core/convlstm/view_checks.h"
#include "core/error.h"

namespace torchmem::convlstm::cpu {
namespace {

// Winograd's transforms spread a value's rounding error over its whole tile, whose other pixels may
// be on the steep part of their gates. Up to here that error stays under 1e-4, at usual weights.
constexpr float kLargestForWinograd = 32;

// Frames past a sample's length are never read, so they may hold anything.
bool suits_winograd(const LayerShape& shape, const View& view, const kernels::CpuKernels& kernels,
                    int threads) {
  const auto all_within = transfers(kernels, view.type).all_within;
  std::atomic<bool> suits{true};
  for_each(threads_for(view.samples * view.steps * view.size, threads), view.samples, view.steps,
           [&](Index sample, Index step) {
             if (step < shape.length(sample) &&
                 !all_within(frames(view, step).at(sample), view.size, kLargestForWinograd)) {
               suits = false;
             }
           });
  return suits;
}

// ATen wastes no lanes on a tiny grid and no work on padding. But it fills its lanes with channels,
// each of its calls has a price, and its results take a trip through memory to reach the gates.
Index aten_cost(const LayerShape& shape, const kernels::CpuKernels& kernels) {
  constexpr Index kCallCost = 300'000;
  constexpr Index kResultCost = 185;
  const Index channels = std::max<Index>(shape.inputs, 4) + std::max(shape.hidden, kernels.lanes);
  const Index gate_vectors = ceil_div(kernels::kGates * shape.hidden, kernels.lanes);
  return shape.pixels() * gate_vectors * (channels * shape.taps() + kResultCost) +
         kCallCost / shape.batch;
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

std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const Options& options,
                                              const Resources& resources, const View& x,
                                              const View& h) {
  const kernels::CpuKernels& kernels = find_kernels(options.isa);
  const Convolution choice = options.convolution;
  if (choice == Convolution::kAten) {
    if (resources.has_aten) return nullptr;
    throw InputError(
        "The convolution must not be \"aten\": this build's fused op has no such one.");
  }
  check_lengths(shape);
  const int threads = std::max(resources.threads, 1);
  const Index planar = planar_cost(shape, kernels);
  const bool may_defer = resources.has_aten && resources.type == Type::kFloat32;
  const Index direct = may_defer ? std::min(planar, aten_cost(shape, kernels)) : planar;

  if (choice == Convolution::kWinograd || choice == Convolution::kAuto) {
    const winograd::Tiling tiling = winograd::choose_tiling(shape, kernels);
    if ((choice == Convolution::kWinograd || cost(tiling) < direct) &&
        suits_winograd(shape, x, kernels, threads) && suits_winograd(shape, h, kernels, threads)) {
      return winograd::make_backend(tiling, resources.type, threads);
    }
  }
  return choice == Convolution::kPlanar || planar == direct
             ? make_planar(shape, kernels, resources.type, threads)
             : nullptr;
}

}  // namespace torchmem::convlstm::cpu
