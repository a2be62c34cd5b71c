#include "libtorch/memory/dispatch.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "libtorch/memory/checkpoint/recorder.h"
#include "libtorch/memory/spill/operands.h"
#include "libtorch/memory/spill/pager.h"

namespace torchmem::memory {
namespace {

bool makes_view(const c10::FunctionSchema& schema) {
  const auto& results = schema.returns();
  return !results.empty() && results[0].alias_info() != nullptr && !schema.is_mutable();
}

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto proceed = [&] {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kInterceptKey),
                       stack);
  };
  // A view reads no data. Where it turns out to be a copy, the operation that copies comes here.
  const c10::FunctionSchema& schema = op.schema();
  if (makes_view(schema)) return proceed();

  Operands operands(&schema);
  const auto arguments = torch::jit::last(*stack, schema.arguments().size());
  // Only LibTorch's own operators can be trusted to say what they change.
  const bool is_trusted = schema.name().rfind("aten::", 0) == 0;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!Operands::may_hold_storage(arguments[i])) continue;
    operands.add(arguments[i], !is_trusted || is_written(schema.arguments()[i]));
  }
  operands.bring_back();
  checkpoint::run_recorded(op, *stack, proceed);
  operands.note_results(torch::jit::last(*stack, schema.returns().size()));
}

}  // namespace

void update_interception() {
  // Never destroyed, as the dispatcher may go first when the process exits.
  [[maybe_unused]] static auto* const library = [] {
    auto* created =
        new torch::Library(torch::Library::IMPL, "_", kInterceptKey, __FILE__, __LINE__);
    created->fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
    return created;
  }();
  c10::impl::tls_set_dispatch_key_included(
      kInterceptKey, Pager::instance().is_on() || checkpoint::open_region() != nullptr);
}

// Batch norm and cuDNN's RNNs change these arguments, although their schemas do not say so.
bool is_written(const c10::Argument& argument) {
  const std::string_view name = argument.name();
  return (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
         name == "running_mean" || name == "running_var" || name == "dropout_state";
}

}  // namespace torchmem::memory
