// Runs every other operator by its CPU kernel, on the card's bytes.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include <set>

#include "card.h"
#include "tensors.h"

namespace card {
namespace {

using at::Tensor;
using c10::IValue;
using Names = std::set<std::string>;

const c10::DispatchKeySet kCpu(c10::DispatchKey::CPU);

// tensors.cpp has these.
const Names kOwn{"aten::empty", "aten::empty_strided", "aten::resize_", "aten::copy_"};
// They read no bytes, and neither do the views.
const Names kOnlyShapes{"aten::set_", "aten::is_set_to"};
// The host needs their result, or its size, at once.
const Names kSynchronous{"aten::_local_scalar_dense", "aten::equal",    "aten::nonzero",
                         "aten::masked_select",       "aten::_unique2", "aten::bincount"};
// They copy indices that are on the CPU to the card.
const Names kIndexing{"aten::index", "aten::index_put_", "aten::_index_put_impl_"};
// One call of cuDNN each, on a card.
const Names kConvolutions{"aten::convolution", "aten::convolution_backward"};

// `value` with each of its tensors changed.
template <class Change>
IValue map_tensors(const IValue& value, const Change& change) {
  if (value.isTensor()) return change(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (std::size_t i = 0; i < list.size(); ++i) list.set(i, map_tensors(list.get(i), change));
  return list;
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// The one card that holds all of the tensors, but for scalars that are only read.
at::Device common_device(const c10::FunctionSchema& schema, const std::vector<IValue>& given) {
  std::optional<at::Device> found;
  for (std::size_t i = 0; i < given.size(); ++i) {
    map_tensors(given[i], [&](const Tensor& tensor) {
      if (!tensor.defined()) return tensor;
      if (tensor.is_cpu() && tensor.dim() == 0 && !is_written(schema.arguments()[i])) return tensor;
      if (tensor.is_cpu() && i == 1 && kIndexing.count(schema.name()) > 0) {
        cudaStreamSynchronize(nullptr);
        return tensor;
      }
      TORCH_CHECK(found.value_or(tensor.device()) == tensor.device(),
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  *found, " and ", tensor.device(), "! (in ", schema.name(), ")");
      found = tensor.device();
      return tensor;
    });
    if (!found && given[i].isDevice()) found = given[i].toDevice();
  }
  return found.value_or(at::kCUDA);
}

// CPU kernels draw from the CPU's generator, so the card lends that its own state.
void swap_random_states() {
  at::Generator cpu = at::detail::getDefaultCPUGenerator();
  at::Generator own = at::detail::getCUDAHooks().getDefaultGenerator(-1);
  const Tensor state = cpu.get_state();
  cpu.set_state(own.get_state());
  own.set_state(state);
}

void convert(torch::jit::Stack& stack, at::ScalarType dtype) {
  for (IValue& value : stack) {
    value = map_tensors(value, [&](const Tensor& t) { return t.defined() ? t.to(dtype) : t; });
  }
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  // Under AVX-512, oneDNN's gradient of some bfloat16 weights holds garbage.
  if (op.schema().name() == "aten::convolution_backward" &&
      stack[0].toTensor().scalar_type() == at::kBFloat16) {
    convert(stack, at::kFloat);
    op.redispatchBoxed(kCpu, &stack);
    return convert(stack, at::kBFloat16);
  }
  if (!op.hasTag(at::Tag::nondeterministic_seeded)) return op.redispatchBoxed(kCpu, &stack);
  swap_random_states();
  const struct SwapBack {
    ~SwapBack() { swap_random_states(); }
  } swap_back;
  op.redispatchBoxed(kCpu, &stack);
}

void launch(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto& arguments = schema.arguments();
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !is_written(result);
  };
  if (kOnlyShapes.count(schema.name()) > 0 ||
      std::any_of(schema.returns().begin(), schema.returns().end(), is_view)) {
    return op.redispatchBoxed(kCpu, stack);
  }

  const std::vector<IValue> given = torch::jit::pop(*stack, arguments.size());
  const c10::cuda::CUDAGuard guard(common_device(schema, given));
  count_launch(guard.current_device().index());
  if (kSynchronous.count(schema.name()) > 0) cudaStreamSynchronize(nullptr);
  std::vector<IValue> reached;
  torch::jit::Stack results;
  {
    AtWork work;
    for (const IValue& value : given) {
      reached.push_back(value.isDevice()
                            ? at::Device(at::kCPU)
                            : map_tensors(value, [&](const Tensor& t) { return work.reach(t); }));
    }
    run_on_cpu(op, results = reached);
  }

  for (std::size_t i = 0; i < given.size(); ++i) {
    if (is_written(arguments[i]) && given[i].isTensor()) {
      follow_resize(given[i].toTensor(), reached[i].toTensor());
    }
  }
  for (std::size_t r = 0; r < results.size(); ++r) {
    const c10::AliasInfo* alias = schema.returns()[r].alias_info();
    const auto same = std::find_if(arguments.begin(), arguments.end(), [&](const auto& argument) {
      return alias != nullptr && is_written(argument) && *argument.alias_info() == *alias;
    });
    stack->push_back(same != arguments.end() ? given[same - arguments.begin()]
                                             : map_tensors(results[r], to_card));
  }
}

// Without cuDNN, nn_lstm() on a card calls these two, which the CPU lacks. Gates are i, f, g, o.
using Three = std::tuple<Tensor, Tensor, Tensor>;

Three lstm_cell(const Tensor& from_x, const Tensor& from_h, const Tensor& c,
                const std::optional<Tensor>& x_bias, const std::optional<Tensor>& h_bias) {
  const bool has_bias = x_bias && x_bias->defined();
  const auto z = (has_bias ? from_x + from_h + *x_bias + *h_bias : from_x + from_h).chunk(4, 1);
  const std::vector<Tensor> a{z[0].sigmoid(), z[1].sigmoid(), z[2].tanh(), z[3].sigmoid()};
  const Tensor next = a[1] * c + a[0] * a[2];
  return {a[3] * next.tanh(), next, at::cat(a, 1)};
}

Three lstm_cell_backward(const std::optional<Tensor>& grad_h, const std::optional<Tensor>& grad_c,
                         const Tensor& c, const Tensor& next, const Tensor& gates, bool has_bias) {
  const auto or_zeros = [&](const auto& t) { return t && t->defined() ? *t : at::zeros_like(c); };
  const auto a = gates.chunk(4, 1);
  const Tensor dh = or_zeros(grad_h);
  const Tensor squashed = next.tanh();
  const Tensor dc = or_zeros(grad_c) + dh * a[3] * (1 - squashed.square());
  const Tensor dz = at::cat({dc * a[2] * a[0] * (1 - a[0]), dc * c * a[1] * (1 - a[1]),
                             dc * a[0] * (1 - a[2].square()), dh * squashed * a[3] * (1 - a[3])},
                            1);
  return {dz, dc * a[1], has_bias ? dz.sum(0) : Tensor()};
}

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_thnn_fused_lstm_cell", lstm_cell);
  library.impl("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || name.name.rfind("aten::", 0) != 0 || kOwn.count(name.name) > 0) continue;
    // These allocate their result on the card and call their out= form, which saves a copy.
    const bool has_out_form =
        op->hasTag(at::Tag::pointwise) &&
        op->hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional);
    if (kConvolutions.count(name.name) > 0 ||
        (op->hasKernelForDispatchKey(c10::DispatchKey::CPU) && !has_out_form)) {
      library.impl(c10::toString(name).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<launch>());
    }
  }
}

}  // namespace
}  // namespace card
