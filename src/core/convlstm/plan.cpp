#include "core/convlstm/plan.h"

#include <ATen/OpMathType.h>
#include <ATen/Parallel.h>

#include <cmath>

#include "core/convlstm/cpu/select.h"
#include "core/memory/memory.h"
#include "libtorch/convlstm/generic/backend.h"

namespace torchmem::convlstm {
namespace {

// Up to here, a tape for one group costs less than checkpoints for the whole batch.
constexpr Index kShortestSegment = 8;

std::shared_ptr<const Backend> select_backend(const LayerShape& shape, at::Device device,
                                              at::ScalarType dtype, const Options& options,
                                              Index replayed_steps) {
  if (options.gates != nullptr) {
    return generic::make_backend(shape, *options.gates, device.is_cpu(), replayed_steps);
  }
  if (device.is_cpu() && dtype == at::kFloat) {
    return cpu::select_backend(shape, options, at::get_num_threads(), replayed_steps);
  }
  return generic::make_backend(shape,
                               device.is_cuda() ? generic::cuda_gates() : generic::tensor_gates(),
                               device.is_cpu(), replayed_steps);
}

}  // namespace

at::ScalarType state_dtype(at::ScalarType dtype) { return at::toOpMathType(dtype); }

Plan make_plan(const LayerShape& shape, at::Device device, at::ScalarType dtype,
               const Options& options, bool needs_gradients) {
  Plan plan{shape, select_backend(shape, device, dtype, options, 0), false, shape.steps, {}};
  if (!needs_gradients) return plan;

  const Index tape_bytes = shape.batch * shape.steps * plan.backend->partition().tape_size *
                           static_cast<Index>(at::elementSize(state_dtype(dtype)));
  plan.store = options.memory == Memory::kAuto
                   ? memory::manager().has_headroom(device, kHeadroomShare * tape_bytes)
                   : options.memory == Memory::kStore;
  if (!plan.store) {
    const auto root = static_cast<Index>(std::sqrt(static_cast<double>(shape.steps)));
    plan.segment = std::min(shape.steps, std::max(root, kShortestSegment));
    plan.backend = select_backend(shape, device, dtype, options, plan.segment);
  }
  return plan;
}

}  // namespace torchmem::convlstm
