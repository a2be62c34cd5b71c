#include "libtorch/memory/checkpoint/recorder.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "libtorch/memory/checkpoint/region.h"
#include "libtorch/memory/checkpoint/writer.h"

namespace torchmem::checkpoint {
namespace {

struct Recording {
  std::unique_ptr<TapeWriter> writer;
  std::shared_ptr<Region> region;
};
thread_local Recording recording;

// Batch norm and cuDNN's RNNs change these arguments, although their schemas do not say so.
bool is_written(const c10::Argument& argument) {
  const std::string& name = argument.name();
  return (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
         name == "running_mean" || name == "running_var" || name == "dropout_state";
}

bool is_view(const c10::FunctionSchema& schema) {
  const auto& results = schema.returns();
  return !results.empty() && results[0].alias_info() != nullptr && !schema.is_mutable();
}

// The generator that an operation with these arguments draws from.
at::Generator generator_for(c10::ArrayRef<c10::IValue> arguments) {
  const std::vector<at::Tensor> tensors = followed_tensors(arguments);
  c10::Device device = tensors.empty() ? c10::Device(c10::kCPU) : tensors[0].device();
  for (const c10::IValue& argument : arguments) {
    if (argument.isGenerator() && argument.toGenerator().defined()) return argument.toGenerator();
    if (argument.isDevice()) device = argument.toDevice();
  }
  return at::globalContext().defaultGenerator(device.is_meta() ? c10::Device(c10::kCPU) : device);
}

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Pause inner_calls_pass;
  const auto proceed = [&] {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
  };
  // LibTorch's own threads inherit the key, but not the recording.
  const c10::FunctionSchema& schema = op.schema();
  if (!recording.writer || is_view(schema)) return proceed();

  Call call{[op](Stack& again) { op.callBoxed(again); },
            torch::jit::last(*stack, schema.arguments().size()).vec()};
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    if (is_written(schema.arguments()[i])) call.written.push_back(call.arguments[i]);
  }
  if (op.hasTag(at::Tag::inplace_view)) {
    recording.writer->protect(followed_tensors(call.written));
    return proceed();
  }
  // Only LibTorch's own operators can be trusted to carry the tag.
  if (op.hasTag(at::Tag::nondeterministic_seeded) || schema.name().rfind("aten::", 0) != 0) {
    call.generator = generator_for(call.arguments);
  }
  recording.writer->record(std::move(call), *recording.region, [&] {
    proceed();
    return torch::jit::last(*stack, schema.returns().size());
  });
}

void register_interceptor() {
  // Never destroyed, as the dispatcher may go first when the process exits.
  [[maybe_unused]] static auto* const library = [] {
    auto* created = new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
    created->fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
    return created;
  }();
}

Tensors to_tensors(const Stack& stack) {
  Tensors tensors;
  for (const c10::IValue& value : stack) tensors.push_back(value.toTensor());
  return tensors;
}

}  // namespace

void begin() {
  register_interceptor();
  if (!recording.writer) recording.writer = std::make_unique<TapeWriter>();
  recording.region = std::make_shared<Region>(recording.writer->tape(), recording.region);
  c10::impl::tls_set_dispatch_key_included(kKey, true);
}

void end() {
  if (!recording.region) return;
  const auto region = std::exchange(recording.region, recording.region->parent());
  region->close([](const c10::Storage& storage) { return recording.writer->result_in(storage); });
  if (recording.region) return;
  c10::impl::tls_set_dispatch_key_included(kKey, false);
  recording.writer = nullptr;
}

std::shared_ptr<Region> open_region() { return recording.region; }

Tensors as_one_operation(const std::function<Tensors(const Tensors&)>& compute,
                         const Tensors& inputs) {
  if (!recording.writer) return compute(inputs);
  const Pause inner_calls_pass;
  const Kernel kernel = [compute](Stack& stack) {
    const Tensors results = compute(to_tensors(stack));
    stack.assign(results.begin(), results.end());
  };
  Stack stack(inputs.begin(), inputs.end());
  recording.writer->record({kernel, stack}, *recording.region, [&] {
    kernel(stack);
    return c10::ArrayRef<c10::IValue>(stack);
  });
  return to_tensors(stack);
}

}  // namespace torchmem::checkpoint
