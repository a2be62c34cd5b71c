// Which cell a layer has, as plain data. docs/internals/cells.md says how to add one.
#pragma once

#if defined(__CUDACC__)
#define TORCHMEM_CELL_FUNCTION __host__ __device__ __forceinline__
#else
#define TORCHMEM_CELL_FUNCTION [[gnu::always_inline]] inline
#endif

namespace torchmem::kernels {

// The convolution gives each hidden unit this many sums, which a cell turns into its next state.
inline constexpr int kColumns = 4;

// A column takes one gate's rows of the module's weight, on x, on h or on both.
struct Column {
  int gate;
  bool reads_x, reads_h;
};

// The weights that a hidden unit has on its own state, where a layer has peepholes.
inline constexpr int kPeepholes = 3;

// No cell keeps more than this for backward, for each hidden unit and pixel.
inline constexpr int kMostTapeValues = 5;

// For the candidate and the output.
inline constexpr int kTanh = 0;
inline constexpr int kRelu = 1;

// For the gates. A hard sigmoid is a ramp from 0 to 1, and its number is the ramp's width.
inline constexpr int kSigmoid = 0;
inline constexpr int kKeras2HardSigmoid = 5;
inline constexpr int kKeras3HardSigmoid = 6;

struct CellSpec {
  int kind = 0;  // its place in Cells, in all.h
  int activation = kTanh;
  int gate_activation = kSigmoid;

  // The kernels are compiled once for these activations, and once for any others.
  TORCHMEM_CELL_FUNCTION bool is_smooth() const {
    return activation == kTanh && gate_activation == kSigmoid;
  }
};

}  // namespace torchmem::kernels
