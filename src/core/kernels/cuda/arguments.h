// What each launch of a fused kernel is given.
//
// Frames are planar, as torch has them: (channel, y, x). Those of the tape are float32, with the
// planes of each of the cell's values one group after another, and so are those of c and dc.
#pragma once

#include "core/kernels/cells/spec.h"
#include "core/kernels/cuda/device.h"

namespace torchmem::kernels::gpu {

// An offset within a frame fits an int. `data` is null for frames that are absent.
struct Frames {
  char* data;
  Offset sample_bytes, step_bytes;

  TORCHMEM_DEVICE bool defined() const { return data != nullptr; }
  TORCHMEM_DEVICE char* at(int sample, int step = 0) const {
    return data + sample * sample_bytes + step * step_bytes;
  }
  TORCHMEM_DEVICE float* floats(int sample, int step = 0) const {
    return reinterpret_cast<float*>(at(sample, step));
  }
};

struct PackArguments {
  const void* weight;
  Word* packed;
};

struct ForwardArguments {
  const Word* weight;     // packed
  const float* bias;      // or null
  const float* peephole;  // or null
  Frames x;
  Frames h_before;  // absent for zeros
  Frames c;         // updated
  Frames h;         // written
  Frames tape;      // written, or absent
  CellSpec cell;
};

// The gradient of this step's h is the convolution of `dz_after`, or else it is in `dh`. With a
// tape it goes on through the gates, and without one it is written to `dh`.
struct BackwardArguments {
  const Word* weight;
  const float* peephole;
  Frames dz_after;
  Frames dh;
  Frames dy;  // absent for zeros
  Frames tape;
  Frames dc;        // updated
  Frames dz;        // written
  Frames h_before;  // absent for zeros
  Frames mask;      // that multiplies the convolution of `dz_after`, or absent
  CellSpec cell;
};

struct InputGradientArguments {
  const Word* weight;
  Frames dz;
  Frames dx;  // written
  int steps;
};

// Each split of the frames has sums of its own, so their order never depends on the scheduler.
struct Sums {
  float* weight;
  float* bias;      // or null
  float* peephole;  // or null
};

struct GradientArguments {
  Sums sums;  // of the first split
  Offset split_floats;
  Frames dz, x, tape;
  Frames h_first;  // before the first step; absent for zeros
  Frames y;        // after each step
  int samples, steps, splits;
  int adds;  // to what the sums hold, or else they are overwritten
};

// Adds up the splits. Each has the floats of the weight, the bias and the peepholes in turn.
struct TotalArguments {
  const float* splits;
  Sums totals;
  int weight_floats, hidden, count;
};

struct CopyArguments {
  Frames to;
  Frames from;  // absent for zeros
  Frames mask;  // one frame for each sample, which multiplies the copy; or absent
  int steps, size;
};

}  // namespace torchmem::kernels::gpu
