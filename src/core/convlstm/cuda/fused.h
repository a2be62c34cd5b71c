// The backend on torchmem's own GPU kernels. docs/internals/kernels.md describes them.
#pragma once

#include <array>

#include "core/convlstm/backend.h"
#include "core/convlstm/cuda/program.h"

namespace torchmem::convlstm::cuda {

// The seconds that the card has spent in each routine.
using RoutineTimes = std::array<double, kRoutines>;

// `shape` may have another batch, steps and lengths than the program was tiled for. Its passes
// throw cuda::Failure if a launch is refused. With `times`, they wait for each launch and add to
// that.
std::shared_ptr<const Backend> make_fused(const LayerShape& shape,
                                          std::shared_ptr<const Program> program,
                                          RoutineTimes* times = nullptr);

}  // namespace torchmem::convlstm::cuda
