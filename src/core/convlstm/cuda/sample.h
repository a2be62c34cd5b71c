// The made-up values of a trial, and the results that they should give. The user's own values may
// be all zeros, or not finite.
#pragma once

#include <array>

#include "core/convlstm/cuda/request.h"
#include "core/convlstm/sizes.h"

namespace torchmem::convlstm::cuda {

struct Sample {
  // An absent one has no sizes. Where there are fewer values than elements, they repeat.
  struct Array {
    Sizes sizes;
    std::vector<float> values;

    Index repeats() const;
  };

  LayerShape shape;
  Array x, h, c, weight, bias, peephole, mask;
  Array dy, dh, dc;  // absent unless the layer trains
};

enum class Frames : std::uint8_t { kDistinct, kRepeated };

// For `request`, with the batch, steps and lengths of `shape`. Every type holds its values exactly,
// so that only the kernels' own rounding separates their results from the reference.
Sample make_sample(const Request& request, const LayerShape& shape, Frames frames);

// The outputs y, h and c, and then the gradients of x, h, c, the weight, the bias and the
// peepholes. One that the request does not ask for is empty.
using Results = std::array<std::vector<float>, 9>;

// In float32, on the CPU's kernels, for a sample with distinct frames.
Results reference_results(const Request& request, const Sample& sample);

}  // namespace torchmem::convlstm::cuda
