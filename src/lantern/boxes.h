// Lantern's operators take every argument in a box, which the caller makes and deletes.
#pragma once

#include "lantern/library.h"
#include "lantern/tensor.h"

namespace torchmem::lantern {

using Handle = void*;
using Deleter = Function<void(Handle)>;

inline Box own(Handle handle, const Deleter& deleter) { return {handle, deleter.unchecked()}; }

// LibTorch's types of argument that C++ has no type for.
struct Scalar {
  double value;
};
struct OptionalTensor {
  Tensor value;
};
struct OptionalSizes {};  // these three are always absent
struct OptionalType {};
struct OptionalFormat {};
using Flags = std::vector<bool>;

Box box(Index value);
Box box(double value);
Box box(bool value);
Box box(const Sizes& sizes);
Box box(const Flags& flags);
Box box(const Tensors& tensors);
Box box(Scalar scalar);
Box box(const OptionalTensor& tensor);
Box box(OptionalSizes);
Box box(OptionalType);
Box box(OptionalFormat);
// These two only lend their handles.
Box box(const Tensor& tensor);
Box box(const Box& boxed);

// These take over `handle`.
Tensors adopt_tensors(Handle handle);
bool adopt_flag(Handle handle);
Index adopt_index(Handle handle);

// One of lantern's operators, whose name spells out these types. Define it at namespace scope.
template <class... Arguments>
class Operator {
 public:
  Operator(const char* name) noexcept : function_(name) {}

  Tensor operator()(const Arguments&... arguments) const {
    return Tensor::adopt(raw(arguments...));
  }
  // For a result that is no tensor.
  Handle raw(const Arguments&... arguments) const { return function_(box(arguments).get()...); }

 private:
  template <class>
  using Boxed = Handle;
  Function<Handle(Boxed<Arguments>...)> function_;
};

}  // namespace torchmem::lantern
