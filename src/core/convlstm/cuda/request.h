// A layer on a GPU, as it is about to run.
#pragma once

#include <string>

#include "core/convlstm/options.h"
#include "core/convlstm/view.h"

namespace torchmem::convlstm::cuda {

// What one call gives and wants. The same kernels serve any of it, but by other branches and
// launches.
struct Call {
  Memory memory = Memory::kAuto;
  bool bias = true, state = false;
  // Where the layer trains. An initial state always gets its gradient.
  bool input_gradient = true, parameter_gradients = true;
};

struct Request {
  LayerShape shape;
  Type type;
  int device;
  bool allows_tf32, trains, peephole;
  Call call = {};
  int threads = 1;  // for the reference on the CPU
};

// All that the compiled kernels depend on.
std::string describe_layer(const Request& request);
// What else a trial depends on.
std::string describe_call(const Request& request);

}  // namespace torchmem::convlstm::cuda
