// The memory of a training step, found by running the op's own wiring, plans and allocations
// against a host that only counts. Nothing is computed, and the device need not exist.
#pragma once

#include <functional>
#include <limits>

#include "core/convlstm/cpu/select.h"
#include "core/convlstm/sizes.h"
#include "core/convlstm/wiring.h"

namespace torchmem::convlstm {

struct DryLayer {
  LayerSizes sizes;
  std::size_t directions = 1;
  bool peephole = false;
  bool trains = true;  // whether its parameters take gradients
};

struct DryStack {
  std::vector<DryLayer> layers;
  std::vector<bool> circular;
  Dropout dropout;
  Returns returns = Returns::kAll;
  Options options;
  Type type = Type::kFloat32;
};

struct DryDevice {
  bool is_cpu = true;
  cpu::Resources resources;                        // for a CPU
  bool fused_gates = false;                        // for any other
  Index room = std::numeric_limits<Index>::max();  // the bytes that the step may take
  // For a GPU: a layer's backend on the fused kernels, or null where it has none.
  std::function<std::shared_ptr<const Backend>(const LayerShape&, bool peephole)> fused_backend =
      {};
  // Whether autograd makes zeros for the gradient of an output that the loss leaves out.
  bool fills_gradients = false;
  // Whether saved tensors leave the device until their node runs.
  bool spills = false;
};

// Bytes, beside the input, the parameters and their accumulated gradients.
struct StepMemory {
  Index peak;
  Index live;         // the peak where the caller drops the outputs before backward
  Index outputs;      // what the caller still holds after backward
  Index activations;  // what forward leaves for backward
};

// Forward, and backward from the last layer's final h if any layer trains. `x` is (batch, time,
// channel, grid...), and takes no gradient. Throws InputError.
StepMemory dry_run(const DryStack& stack, const Sizes& x, const DryDevice& device);

}  // namespace torchmem::convlstm
