// One ConvLSTM or ConvGRU layer and its gradients in float64 loops, which share no code with the
// core.
#pragma once

#include <vector>

#include "core/convlstm/shape.h"

namespace reference {

using torchmem::convlstm::Index;
using torchmem::convlstm::LayerShape;

// Dense arrays, in torch's layouts. An empty one is absent.
template <class Number>
struct Inputs {
  std::vector<Number> x, h, c, weight, bias, peephole;
  std::vector<Number> mask = {};  // it has no gradient
};

template <class Number>
struct Outputs {
  std::vector<Number> y, h, c;
};

template <class Number>
struct Result {
  Outputs<Number> outputs;
  Inputs<Number> gradients;  // of the sum of the outputs, each weighted by `upstream`
};

// The weight has the kernels' four columns. A GRU takes its first state from `c` and convolves that
// in `h`, so the two have the same values. Without `upstream`, the gradients are zero.
Result<double> run(const LayerShape& shape, const Inputs<double>& inputs,
                   const Outputs<double>& upstream);

}  // namespace reference
