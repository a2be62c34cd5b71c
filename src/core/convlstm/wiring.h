// How layers and directions connect, written once for tensors and for the dry run's stand-ins.
//
// `Operations` has
//   directions(layer)             1 or 2
//   run(layer, direction, x)      one direction over the whole sequence, as a LayerResult
//   reverse(series)               each sequence from its end
//   join(first, second, dim)      along a dimension
//   drop(series)                  dropout, or the series itself where there is none
#pragma once

#include <cstdint>
#include <vector>

#include "core/convlstm/options.h"

namespace torchmem::convlstm {

// A layer's outputs, or their gradients.
template <class Tensor>
struct LayerResult {
  Tensor y;  // (batch, steps, hidden, grid...); zero past a sample's length
  Tensor h;  // the final state
  Tensor c;
};

// The shares of values that are dropped. The last two keep one mask for a whole sequence.
struct Dropout {
  double between_layers = 0;  // of what each layer passes to the next
  double input = 0;           // of each layer's x
  double recurrent = 0;       // of the h that each layer convolves

  bool has_masks() const { return input > 0 || recurrent > 0; }
};

template <class Operations, class Tensor>
LayerResult<Tensor> run_directions(Operations& operations, std::size_t layer, const Tensor& x) {
  LayerResult<Tensor> forward = operations.run(layer, 0, x);
  if (operations.directions(layer) == 1) return forward;
  const LayerResult<Tensor> reverse = operations.run(layer, 1, operations.reverse(x));
  return {operations.join(forward.y, operations.reverse(reverse.y), 2),
          operations.join(forward.h, reverse.h, 1), operations.join(forward.c, reverse.c, 1)};
}

// A `y` that is not returned is left empty.
template <class Operations, class Tensor>
std::vector<LayerResult<Tensor>> run_layers(Operations& operations, std::size_t layers,
                                            Returns returns, Tensor x) {
  std::vector<LayerResult<Tensor>> results;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    LayerResult<Tensor>& out = results.emplace_back(run_directions(operations, layer, x));
    const bool last = layer + 1 == layers;
    if (!last) x = operations.drop(out.y);
    if (returns == Returns::kNone || (returns == Returns::kLast && !last)) out.y = Tensor();
  }
  return results;
}

}  // namespace torchmem::convlstm
