// What the op needs of LibTorch's tensors. core/convlstm/op/tensors.h describes it.
#pragma once

#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>

#include "core/convlstm/op/tensors.h"
#include "libtorch/convlstm/tensor_host.h"
#include "libtorch/convlstm/views.h"

namespace torchmem::convlstm {

template <>
struct op::Adapter<at::Tensor> {
  using Tensor = at::Tensor;
  using Tensors = std::vector<at::Tensor>;
  using Host = TensorHost;

  static Sizes sizes(const Tensor& tensor) {
    return tensor.defined() ? tensor.sizes().vec() : Sizes();
  }
  static Tensor to(const Tensor& tensor, Type type) {
    return tensor.defined() ? tensor.to(dtype_of(type)) : tensor;
  }
  static Tensor with_dense_frames(const Tensor& tensor, Leading leading) {
    return convlstm::with_dense_frames(tensor, leading);
  }
  static View view(const Tensor& tensor, Leading leading) { return view_of(tensor, leading); }
  static Type type(const Tensor& tensor) { return type_of(tensor.scalar_type()); }
  static std::optional<Type> autocast_type(const Tensor& weight);
  static void check_like(const std::string& name, const Tensor& tensor, const Tensor& weight,
                         bool is_cell);

  static Tensor new_floats(const Sizes& sizes, const std::string& device = "cpu");
  static Tensor indices(const Sizes& values, const Tensor& like);
  static Tensor cat(const Tensors& parts, Index dim);
  static Tensor pad(const Tensor& tensor, const Sizes& widths);
  static Tensor dropout(const Tensor& tensor, double probability);
  static Tensor convolve(const Tensor& image, const Tensor& weight, const Tensor& bias,
                         const Sizes& padding, const Sizes& dilation);

  static bool is_grad_enabled() { return c10::GradMode::is_enabled(); }
  static Tensors differentiate(const Tensors& outputs, const Tensors& inputs, const Tensors& seeds);
};

using Parameters = op::Parameters<at::Tensor>;
using Layer = op::Layer<at::Tensor>;
using State = op::State<at::Tensor>;
using LayerInputs = op::Inputs<at::Tensor>;
using LayerOutputs = LayerResult<at::Tensor>;

}  // namespace torchmem::convlstm
