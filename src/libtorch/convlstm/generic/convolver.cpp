#include "libtorch/convlstm/generic/convolver.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

namespace torchmem::convlstm::generic {
namespace {

at::Tensor as_frames(const at::Tensor& image) {
  return image.movedim(1, -1).contiguous().view({image.size(0), -1, image.size(1)});
}

}  // namespace

at::Tensor channels_last(const at::Tensor& tensor) {
  return tensor.movedim(1, -1).clone(at::MemoryFormat::Contiguous).movedim(-1, 1);
}

Convolver::Convolver(const LayerShape& shape, at::Device device)
    : shape_(shape), ones_(shape.axes.size(), 1), zeros_(shape.axes.size(), 0) {
  for (const Axis& axis : shape.axes) {
    padding_.push_back(axis.circular ? 0 : axis.before());
    dilation_.push_back(axis.dilation);
    padded_grid_.push_back(axis.size + axis.before() + axis.after() - 2 * padding_.back());
    wrapped_.push_back(axis.circular ? at::arange(-axis.before(), axis.size + axis.after(),
                                                  at::device(device).dtype(at::kLong))
                                           .remainder(axis.size)
                                     : at::Tensor());
  }
}

at::Tensor Convolver::as_image(const at::Tensor& frames) const {
  return frames.unflatten(1, shape_.with_grid({})).movedim(-1, 1);
}

at::Tensor Convolver::pad(const at::Tensor& frames) const {
  at::Tensor grid = frames.unflatten(1, shape_.with_grid({}));
  const auto rank = static_cast<Index>(shape_.axes.size());
  for (Index i = 0; i < rank; ++i) {
    if (wrapped_[i].defined()) {
      grid = grid.index_select(i + 1, wrapped_[i]);
    } else if (padded_grid_[i] > shape_.axes[i].size) {
      std::vector<Index> from_last(2 * (rank - i + 1), 0);
      from_last.back() = 1;
      grid = at::constant_pad_nd(grid, from_last);
    }
  }
  return grid.movedim(-1, 1);
}

at::Tensor Convolver::unpad(at::Tensor image) const {
  for (Index i = 0; i < static_cast<Index>(shape_.axes.size()); ++i) {
    const at::Tensor grid = image.narrow(i + 2, 0, shape_.axes[i].size);
    image = wrapped_[i].defined()
                ? grid.new_zeros(grid.sizes()).index_add_(i + 2, wrapped_[i], image)
                : grid;
  }
  return as_frames(image);
}

at::Tensor Convolver::apply(const at::Tensor& frames, const at::Tensor& weight) const {
  return as_frames(
      at::convolution(pad(frames), weight, {}, ones_, padding_, dilation_, false, zeros_, 1));
}

at::Tensor Convolver::input_gradient(const at::Tensor& dz, const at::Tensor& weight) const {
  // Only the sizes and the layout of the input matter here.
  std::vector<Index> sizes = padded_grid_;
  sizes.insert(sizes.begin(), dz.size(0));
  sizes.push_back(weight.size(1));
  const at::Tensor input = dz.new_empty(sizes).movedim(-1, 1);
  return unpad(
      std::get<0>(at::convolution_backward(as_image(dz), input, weight, {}, ones_, padding_,
                                           dilation_, false, zeros_, 1, {true, false, false})));
}

at::Tensor Convolver::weight_gradient(const at::Tensor& dz, const at::Tensor& frames,
                                      const at::Tensor& weight) const {
  // Under AVX-512, oneDNN's result in this type holds garbage for some dilated 3-D kernels.
  if (dz.is_cpu() && dz.scalar_type() == at::kBFloat16) {
    return weight_gradient(dz.to(at::kFloat), frames.to(at::kFloat), weight.to(at::kFloat));
  }
  return std::get<1>(at::convolution_backward(as_image(dz), pad(frames), weight, {}, ones_,
                                              padding_, dilation_, false, zeros_, 1,
                                              {false, true, false}));
}

}  // namespace torchmem::convlstm::generic
