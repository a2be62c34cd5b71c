// One ConvLSTM layer and its gradients in float64 loops, which share no code with the core.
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

// Without `upstream`, the gradients are zero.
Result<double> run(const LayerShape& shape, const Inputs<double>& inputs,
                   const Outputs<double>& upstream);

}  // namespace reference
