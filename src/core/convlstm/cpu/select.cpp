#include "core/convlstm/cpu/select.h"

#include "core/convlstm/cpu/planar.h"
#include "core/convlstm/cpu/winograd.h"
#include "core/error.h"
#include "core/kernels/gate_math.h"
#include "libtorch/convlstm/generic/backend.h"
#include "libtorch/convlstm/generic/row_gates.h"

namespace torchmem::convlstm::cpu {
namespace {

const kernels::CpuKernels& find_kernels(const std::string& isa) {
  std::string names;
  for (const kernels::CpuKernels* candidate : kernels::supported_kernels()) {
    if (isa == "auto" || isa == candidate->isa) return *candidate;
    names += std::string(", ") + candidate->isa;
  }
  throw InputError("The instruction set must be one of auto", names, " on this processor, not ",
                   isa, ".");
}

// ATen wastes no lanes on a tiny grid and no work on padding. But it fills its lanes with channels,
// each of its calls has a price, and its results take a trip through memory to reach the gates.
Index aten_cost(const LayerShape& shape, const kernels::CpuKernels& kernels) {
  constexpr Index kCallCost = 300'000;
  constexpr Index kGateCost = 150;
  const Index channels = std::max<Index>(shape.inputs, 4) + std::max(shape.hidden, kernels.lanes);
  const Index gate_vectors = ceil_div(kernels::kGates * shape.hidden, kernels.lanes);
  return shape.pixels() * gate_vectors * (channels * shape.taps() + kGateCost) +
         kCallCost / shape.batch;
}

}  // namespace

std::shared_ptr<const Backend> select_backend(const LayerShape& shape, const Options& options,
                                              int threads, Index replayed_steps) {
  const kernels::CpuKernels& kernels = find_kernels(options.isa);
  const Convolution choice = options.convolution;
  const Index planar = planar_cost(shape, kernels);
  const Index aten = aten_cost(shape, kernels);

  if (winograd_applies(shape, kernels) &&
      (choice == Convolution::kWinograd ||
       (choice == Convolution::kAuto && winograd_cost(shape, kernels) < std::min(planar, aten)))) {
    return make_winograd(shape, kernels, threads);
  }
  if (choice == Convolution::kPlanar || (choice != Convolution::kAten && planar < aten)) {
    return make_planar(shape, kernels, threads);
  }
  return generic::make_backend(shape, row_gates(kernels, threads), true, replayed_steps);
}

}  // namespace torchmem::convlstm::cpu
