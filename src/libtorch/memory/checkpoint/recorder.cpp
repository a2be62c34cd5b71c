#include "libtorch/memory/checkpoint/recorder.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>

#include "libtorch/memory/checkpoint/region.h"
#include "libtorch/memory/checkpoint/writer.h"
#include "libtorch/memory/dispatch.h"
#include "libtorch/memory/spill/operands.h"

namespace torchmem::checkpoint {
namespace {

struct Recording {
  std::unique_ptr<TapeWriter> writer;
  std::shared_ptr<Region> region;
  bool is_in_operation = false;  // what the host's finalizers run meanwhile is no part of it
};
thread_local Recording recording;

bool is_recording() { return recording.writer && !recording.is_in_operation; }

void record(Call call, c10::function_ref<c10::ArrayRef<c10::IValue>()> perform) {
  recording.is_in_operation = true;
  const auto ending = c10::make_scope_exit([] { recording.is_in_operation = false; });
  recording.writer->record(std::move(call), *recording.region, perform);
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

Tensors to_tensors(const Stack& stack) {
  Tensors tensors;
  for (const c10::IValue& value : stack) tensors.push_back(value.toTensor());
  return tensors;
}

}  // namespace

void run_recorded(const c10::OperatorHandle& op, Stack& stack, FunctionRef<void()> proceed) {
  // LibTorch's own threads inherit the dispatch key, but not the recording.
  if (!is_recording()) return proceed();
  const c10::FunctionSchema& schema = op.schema();
  Call call{&schema, [op](Stack& again) { op.callBoxed(again); },
            torch::jit::last(stack, schema.arguments().size()).vec()};
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    if (memory::is_written(schema.arguments()[i])) call.written.push_back(call.arguments[i]);
  }
  if (op.hasTag(at::Tag::inplace_view)) {
    recording.writer->protect(followed_tensors(call.written));
    return proceed();
  }
  // Only LibTorch's own operators can be trusted to carry the tag.
  if (op.hasTag(at::Tag::nondeterministic_seeded) || schema.name().rfind("aten::", 0) != 0) {
    call.generator = generator_for(call.arguments);
  }
  record(std::move(call), [&] {
    proceed();
    return torch::jit::last(stack, schema.returns().size());
  });
}

void begin() {
  if (!recording.writer) recording.writer = std::make_unique<TapeWriter>();
  recording.region = std::make_shared<Region>(recording.writer->tape(), recording.region);
  memory::update_interception();
}

void end() {
  if (!recording.region) return;
  const auto region = std::exchange(recording.region, recording.region->parent());
  region->close([](const c10::Storage& storage) { return recording.writer->result_in(storage); });
  if (recording.region) return;
  recording.writer = nullptr;
  memory::update_interception();
}

std::shared_ptr<Region> open_region() { return recording.region; }

Tensors as_one_operation(const std::function<Tensors(const Tensors&)>& compute,
                         const Tensors& inputs) {
  if (!is_recording()) return compute(inputs);
  const void* const name = &compute.target_type();
  memory::Operands operands(name, inputs);
  const Kernel kernel = [compute](Stack& stack) {
    const Tensors results = compute(to_tensors(stack));
    stack.assign(results.begin(), results.end());
  };
  Stack stack(inputs.begin(), inputs.end());
  record({name, kernel, stack}, [&] {
    kernel(stack);
    return c10::ArrayRef<c10::IValue>(stack);
  });
  operands.note_results(stack);
  return to_tensors(stack);
}

}  // namespace torchmem::checkpoint
