// Which tiles keep a layer's errors within 1e-4 of its results' range, or else as small as those of
// direct convolution.
//
// A convolution's rounding error is in proportion to its inputs' size times its weights' norm.
// Winograd's transforms multiply it by a factor, the tile's amplification, and spread it over the
// whole tile, whose other pixels may be on the steep part of their gates.
#pragma once

#include "core/convlstm/cpu/winograd/tiling.h"
#include "core/convlstm/view.h"

namespace torchmem::convlstm::cpu::winograd {

// What a layer convolves.
struct Operands {
  View x;
  View h;       // the initial state, or undefined for zeros
  View weight;  // in float32
  // Whether x is the output of a layer with tanh. No frame is then much larger than its ends.
  bool x_is_bounded = false;
  View mask = {};  // on h, or undefined
};

// No layer gets more, whatever its values.
inline constexpr Index kMostAmplification = 11;

// About how many times larger the errors are than those of direct convolution. At least 1.
Index amplification(const kernels::AxisTransforms& rows, const kernels::AxisTransforms& cols);

// From 0, which rules out every tile, to kMostAmplification. It is 0 for an Inf or a NaN.
Index allowed_amplification(const LayerShape& shape, const Operands& operands,
                            const kernels::CpuKernels& kernels, int threads);

}  // namespace torchmem::convlstm::cpu::winograd
