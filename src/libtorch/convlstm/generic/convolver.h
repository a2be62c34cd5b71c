// ATen's convolution and its adjoints, on channels-last frames and with a layer's padding.
//
// Frames are (count, pixels, channels). Weights are (out, in, kernel...), from channels_last().
#pragma once

#include <ATen/core/Tensor.h>

#include "core/convlstm/shape.h"

namespace torchmem::convlstm::generic {

// The same sizes, with dimension 1 innermost in memory.
at::Tensor channels_last(const at::Tensor& tensor);

class Convolver {
 public:
  Convolver(const LayerShape& shape, at::Device device);

  at::Tensor apply(const at::Tensor& frames, const at::Tensor& weight) const;
  at::Tensor input_gradient(const at::Tensor& dz, const at::Tensor& weight) const;
  at::Tensor weight_gradient(const at::Tensor& dz, const at::Tensor& frames,
                             const at::Tensor& weight) const;

 private:
  // ATen pads with zeros, equally on both sides; pad() adds whatever else an axis needs.
  at::Tensor pad(const at::Tensor& frames) const;
  at::Tensor unpad(at::Tensor image) const;
  at::Tensor as_image(const at::Tensor& frames) const;

  const LayerShape& shape_;
  std::vector<Index> ones_, zeros_, padding_, dilation_, padded_grid_;
  std::vector<at::Tensor> wrapped_;  // for a circular axis, the cell behind each padded position
};

}  // namespace torchmem::convlstm::generic
