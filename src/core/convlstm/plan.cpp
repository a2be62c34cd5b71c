#include "core/convlstm/plan.h"

#include <cmath>

#include "core/convlstm/view_checks.h"

namespace torchmem::convlstm {
namespace {

// Memory::kAuto stores a tape that fits this many times in the memory that is left.
constexpr Index kHeadroomPerTape = 4;

// Up to here, a tape for one group costs less than checkpoints for the whole batch.
constexpr Index kShortestSegment = 8;

}  // namespace

Index headroom_to_store(const LayerShape& shape, const Backend& backend) {
  return kHeadroomPerTape * shape.batch * shape.steps * backend.tape_size() *
         size_of(state_type(backend.type()));
}

Plan inference_plan(const LayerShape& shape, std::shared_ptr<const Backend> backend) {
  check_lengths(shape);
  return {shape, std::move(backend), false, shape.steps};
}

Plan training_plan(const LayerShape& shape, std::shared_ptr<const Backend> backend, Memory memory,
                   Index headroom) {
  Plan plan = inference_plan(shape, std::move(backend));
  plan.store = memory == Memory::kAuto ? headroom >= headroom_to_store(shape, *plan.backend)
                                       : memory == Memory::kStore;
  if (!plan.store) {
    const auto root = static_cast<Index>(std::sqrt(static_cast<double>(shape.steps)));
    plan.segment = std::min(shape.steps, std::max(root, kShortestSegment));
  }
  return plan;
}

Plan plan_layer(const LayerShape& shape, std::shared_ptr<const Backend> backend, bool trains,
                Memory memory, FunctionRef<Index(Index)> headroom) {
  if (!trains) return inference_plan(shape, std::move(backend));
  const Index room = memory == Memory::kAuto ? headroom(headroom_to_store(shape, *backend)) : 0;
  return training_plan(shape, std::move(backend), memory, room);
}

}  // namespace torchmem::convlstm
