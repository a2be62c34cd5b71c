#include "libtorch/convlstm/checks.h"

#include <ATen/TracerMode.h>
#include <ATen/autocast_mode.h>

#include "core/convlstm/sizes.h"
#include "core/error.h"
#include "core/kernels/gate_math.h"

namespace torchmem::convlstm {
namespace {

using kernels::kGates;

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

// `tensor` must be able to meet `weight` in one operation. The cell may be the wider state dtype.
void check_like(const std::string& name, const at::Tensor& tensor, const at::Tensor& weight,
                bool is_cell = false) {
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    throw InputError(name, " must be a dense tensor, not a sparse or nested one.");
  }
  if (tensor.device() != weight.device()) {
    throw InputError(name, " must be on the model's device, ", weight.device(), ", not on ",
                     tensor.device(), ". Move one of them with `$to(device = )`.");
  }
  const at::ScalarType dtype = tensor.scalar_type();
  const at::ScalarType expected = weight.scalar_type();
  if (dtype != expected && !(is_cell && dtype == state_dtype(expected)) &&
      !(under_autocast(weight) && under_autocast(tensor))) {
    throw InputError(name, " must have the model's dtype, ", dtype_text(expected), ", not ",
                     dtype_text(dtype), ". Convert one of them with `$to(dtype = )`.");
  }
}

void check_tensor(const std::string& name, const at::Tensor& tensor, at::IntArrayRef sizes,
                  const at::Tensor& weight, bool is_cell = false) {
  if (!tensor.defined()) return;
  check_like(name, tensor, weight, is_cell);
  if (tensor.sizes() != sizes) {
    throw InputError(name, " must have shape ", sizes_text(sizes.vec()), ", not ",
                     sizes_text(tensor.sizes().vec()), ".");
  }
}

Index hidden_size(const Layer& layer) { return layer.directions[0].weight.size(0) / kGates; }

Index output_channels(const Layer& layer) {
  return hidden_size(layer) * static_cast<Index>(layer.directions.size());
}

void check_layer(const Stack& stack, std::size_t index) {
  const Layer& layer = stack.layers[index];
  const std::string owner = c10::str("Layer ", index + 1, "'s ");
  const at::Tensor& first = stack.layers[0].directions[0].weight;
  const at::Tensor& weight = layer.directions[0].weight;
  const auto sizes_of = [](const at::Tensor& t) { return t.defined() ? t.sizes().vec() : Sizes(); };
  check_layer_sizes(index, sizes_of(weight), sizes_of(first).size(), layer.dilation,
                    stack.circular);
  if (!is_supported(weight.scalar_type())) {
    throw InputError(owner, "weight must be float16, bfloat16, float32 or float64, not ",
                     dtype_text(weight.scalar_type()), ".");
  }
  const Index hidden = hidden_size(layer);
  std::vector<Index> sizes = weight.sizes().vec();
  if (index > 0) sizes[1] = output_channels(stack.layers[index - 1]) + hidden;
  for (const Parameters& parameters : layer.directions) {
    if (!parameters.weight.defined()) throw InputError(owner, "reverse weight is missing.");
    check_tensor(owner + "weight", parameters.weight, sizes, first);
    check_tensor(owner + "bias", parameters.bias, {kGates * hidden}, first);
    check_tensor(owner + "peephole", parameters.peephole, {kernels::kPeepholes, hidden}, first);
  }
}

void check_lengths(const std::vector<Index>& lengths, const at::Tensor& x) {
  if (!lengths.empty() && static_cast<Index>(lengths.size()) != x.size(0)) {
    throw InputError("`lengths` must have one value for each of the ", x.size(0), " samples, not ",
                     lengths.size(), ".");
  }
  for (const Index length : lengths) {
    if (length < 1 || length > x.size(1)) {
      throw InputError("`lengths` must lie between 1 and the ", x.size(1), " steps of `x`, not ",
                       length, ".");
    }
  }
}

}  // namespace

bool under_autocast(const at::Tensor& tensor) {
  const at::DeviceType device = tensor.device().type();
  return is_supported(tensor.scalar_type()) && tensor.scalar_type() != at::kDouble &&
         at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device);
}

void check_sizes(const Stack& stack, at::IntArrayRef x, bool has_time) {
  if (stack.layers.empty()) throw InputError("The model must have at least one layer, not none.");
  for (std::size_t i = 0; i < stack.layers.size(); ++i) check_layer(stack, i);
  check_input_sizes(x.vec(), has_time, stack.layers[0].directions[0].weight.sizes().vec());
}

void check_call(const Stack& stack, const at::Tensor& x, bool has_time,
                const std::vector<State>& states, const std::vector<Index>& lengths) {
  if (at::tracer::impl::is_dispatch_enabled()) {
    throw InputError("The fused ConvLSTM cannot be traced: a trace would record none of its work.");
  }
  if (!x.defined()) throw InputError("`x` must be a tensor, not an undefined one.");
  check_sizes(stack, x.sizes(), has_time);
  check_like("`x`", x, stack.layers[0].directions[0].weight);
  check_lengths(lengths, x);

  if (!states.empty() && states.size() != stack.layers.size()) {
    throw InputError("`state` must have one `list(h, c)` for each of the ", stack.layers.size(),
                     " layers, not ", states.size(), ".");
  }
  for (std::size_t i = 0; i < states.size(); ++i) {
    std::vector<Index> sizes = x.sizes().slice(has_time ? 1 : 0).vec();
    sizes[0] = x.size(0);
    sizes[1] = output_channels(stack.layers[i]);
    const at::Tensor& weight = stack.layers[i].directions[0].weight;
    const std::string owner = has_time ? c10::str("Layer ", i + 1, "'s state ") : "The state ";
    check_tensor(owner + "`h`", states[i].h, sizes, weight);
    check_tensor(owner + "`c`", states[i].c, sizes, weight, true);
  }
}

}  // namespace torchmem::convlstm
