#include "libtorch/convlstm/adapter.h"

#include <ATen/OpMathType.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/autograd/autograd.h>

#include "core/error.h"

namespace torchmem::convlstm {
namespace {

std::string dtype_text(at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
      return "float16";
    case at::kBFloat16:
      return "bfloat16";
    case at::kFloat:
      return "float32";
    case at::kDouble:
      return "float64";
    case at::kInt:
      return "int32";
    case at::kLong:
      return "int64";
    case at::kBool:
      return "bool";
    default:
      return c10::toString(dtype);
  }
}

bool is_supported(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kDouble || dtype == at::kHalf ||
         dtype == at::kBFloat16;
}

// Whether autocast decides the dtype of convolutions with this tensor.
bool under_autocast(const at::Tensor& tensor) {
  const at::DeviceType device = tensor.device().type();
  return is_supported(tensor.scalar_type()) && tensor.scalar_type() != at::kDouble &&
         at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device);
}

}  // namespace

std::optional<Type> op::Adapter<at::Tensor>::autocast_type(const Tensor& weight) {
  if (!under_autocast(weight)) return {};
  return type_of(at::autocast::get_autocast_dtype(weight.device().type()));
}

// The cell may have the wider dtype of the state.
void op::Adapter<at::Tensor>::check_like(const std::string& name, const Tensor& tensor,
                                         const Tensor& weight, bool is_cell) {
  const at::ScalarType dtype = tensor.scalar_type();
  const at::ScalarType expected = weight.scalar_type();
  if (!is_supported(expected)) {
    throw InputError(name, " must be float16, bfloat16, float32 or float64, not ",
                     dtype_text(dtype), ".");
  }
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    throw InputError(name, " must be a dense tensor, not a sparse or nested one.");
  }
  if (tensor.device() != weight.device()) {
    throw InputError(name, " must be on the model's device, ", weight.device(), ", not on ",
                     tensor.device(), ". Move one of them with `$to(device = )`.");
  }
  if (dtype != expected && !(is_cell && dtype == at::toOpMathType(expected)) &&
      !(under_autocast(weight) && under_autocast(tensor))) {
    throw InputError(name, " must have the model's dtype, ", dtype_text(expected), ", not ",
                     dtype_text(dtype), ". Convert one of them with `$to(dtype = )`.");
  }
}

at::Tensor op::Adapter<at::Tensor>::new_floats(const Sizes& sizes, const std::string& device) {
  return at::empty(sizes, at::dtype(at::kFloat).device(at::Device(device)));
}

// A copy from pinned memory does not make the host wait for the card.
at::Tensor op::Adapter<at::Tensor>::indices(const Sizes& values, const Tensor& like) {
  const Tensor on_cpu = at::tensor(values, at::kLong);
  return like.is_cuda() ? on_cpu.pin_memory().to(like.device(), /*non_blocking=*/true)
                        : on_cpu.to(like.device());
}

at::Tensor op::Adapter<at::Tensor>::cat(const Tensors& parts, Index dim) {
  return at::cat(parts, dim);
}

at::Tensor op::Adapter<at::Tensor>::pad(const Tensor& tensor, const Sizes& widths) {
  return at::constant_pad_nd(tensor, widths);
}

at::Tensor op::Adapter<at::Tensor>::dropout(const Tensor& tensor, double probability) {
  return at::dropout(tensor, probability, /*train=*/true);
}

at::Tensor op::Adapter<at::Tensor>::convolve(const Tensor& image, const Tensor& weight,
                                             const Tensor& bias, const Sizes& padding,
                                             const Sizes& dilation) {
  return at::convolution(image, weight, bias, Sizes(padding.size(), 1), padding, dilation,
                         /*transposed=*/false, Sizes(padding.size(), 0), /*groups=*/1);
}

std::vector<at::Tensor> op::Adapter<at::Tensor>::differentiate(const Tensors& outputs,
                                                               const Tensors& inputs,
                                                               const Tensors& seeds) {
  return torch::autograd::grad(outputs, inputs, seeds, /*retain_graph=*/true,
                               /*create_graph=*/true, /*allow_unused=*/true);
}

}  // namespace torchmem::convlstm
