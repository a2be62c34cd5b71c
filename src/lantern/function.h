// Autograd nodes whose forward and backward are C++ functions.
#pragma once

#include "lantern/library.h"
#include "lantern/tensor.h"

namespace torchmem::lantern {
namespace function {

// It takes the variables that it is given, and returns variables, or null after set_error().
using Callback = void*(void* custom, void* context, void* variables);
using Body = Tensors(void* context, const Tensors&);

inline const Function<void*(Callback*, void* custom, void (*delete_result)(void*),
                            void* (*variables_of_result)(void*))>
    lambda("_lantern_Function_lambda");
inline const Function<void*(void* inputs, void* forward, void* backward)> apply(
    "_lantern_Function_apply");
inline const Function<void(const char*)> set_error("lanternSetLastError");

template <Body* Run>
void* new_lambda() {
  Callback* callback = [](void*, void* context, void* variables) noexcept -> void* {
    try {
      return as_variables(Run(context, as_tensors(adopt_variables(variables)))).release();
    } catch (const std::exception& error) {
      set_error.unchecked()(error.what());
      return nullptr;
    }
  };
  return lambda(callback, nullptr, adopt_variables(nullptr).get_deleter(),
                [](void* result) { return result; });
}

}  // namespace function

// Runs `Forward` on this thread. Its results get a node with an edge to each of `inputs`.
template <function::Body* Forward, function::Body* Backward>
Tensors apply_function(const Tensors& inputs) {
  const VariableList edges = as_variables(inputs);
  // Lantern takes over both lambdas.
  return as_tensors(adopt_variables(function::apply(edges.get(), function::new_lambda<Forward>(),
                                                    function::new_lambda<Backward>())));
}

}  // namespace torchmem::lantern
