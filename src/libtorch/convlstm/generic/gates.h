// One step's gates, on channels-last frames: the part of the generic backend that a device can
// fuse.
//
// Frames are (samples, pixels, channels) and dense, except that the tape is strided over samples.
// The cell, its gradient, the tape, the bias and the peepholes have the state dtype.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "core/convlstm/cell.h"

namespace torchmem::convlstm::generic {

struct GateForward {
  CellSpec cell;
  at::Tensor zx;        // the convolution of x: 4 hidden channels; may be overwritten
  at::Tensor zh;        // that of the previous h, or undefined
  at::Tensor bias;      // or undefined
  at::Tensor peephole;  // or undefined
  at::Tensor c;         // updated
  at::Tensor h;         // written
  at::Tensor tape;      // written, or undefined: hidden channels for each of the cell's values
};

struct GateBackward {
  CellSpec cell;
  at::Tensor tape;
  at::Tensor peephole;  // or undefined
  at::Tensor h_before;  // where the cell carries its output; undefined for zeros
  at::Tensor dy;        // or undefined
  at::Tensor dh;
  at::Tensor dc;  // updated
  at::Tensor dz;  // written
};

struct GateKernels {
  const char* name;
  bool fused;  // false if they allocate
  std::function<void(const GateForward&)> forward;
  std::function<void(const GateBackward&)> backward;
};

// Plain tensor operations, for every device and dtype.
GateKernels tensor_gates();

}  // namespace torchmem::convlstm::generic
