#include "lantern/boxes.h"

namespace torchmem::lantern {
namespace {

template <class... Arguments>
struct BoxKind {
  Function<Handle(Arguments...)> make;
  Deleter destroy;

  Box operator()(Arguments... arguments) const { return own(make(arguments...), destroy); }
};

// Lantern has two kinds of list: one for operators, and one for autograd.
struct ListKind {
  BoxKind<> empty;
  Function<void(Handle, Handle)> append;
  Function<Index(Handle)> size;
  Function<Handle(Handle, Index)> at;
};

namespace kinds {

const BoxKind<Index> index{{"_lantern_int64_t"}, {"_lantern_int64_t_delete"}};
const Function<Index(Handle)> index_value("_lantern_int64_t_get");
const BoxKind<double> number{{"_lantern_double"}, {"_lantern_double_delete"}};
const BoxKind<bool> flag{{"_lantern_bool"}, {"_lantern_bool_delete"}};
const Function<bool(Handle)> flag_value("_lantern_bool_get");
const BoxKind<const Index*, std::size_t> sizes{{"_lantern_vector_int64_t"},
                                               {"_lantern_vector_int64_t_delete"}};
const BoxKind<> flags{{"_lantern_vector_bool_new"}, {"_lantern_vector_bool_delete"}};
const Function<void(Handle, bool)> append_flag("_lantern_vector_bool_push_back");
const BoxKind<const void*, const char*> scalar{{"_lantern_Scalar"}, {"_lantern_Scalar_delete"}};
const BoxKind<> undefined{{"_lantern_Tensor_undefined"}, {"_lantern_Tensor_delete"}};
const BoxKind<Handle> optional_tensor{{"_lantern_optional_tensor"},
                                      {"_lantern_optional_tensor_delete"}};
const BoxKind<const Index*, std::size_t, bool> optional_sizes{
    {"_lantern_optional_vector_int64_t"}, {"_lantern_optional_vector_int64_t_delete"}};
const BoxKind<Handle> optional_type{{"_lantern_optional_scalar_type"},
                                    {"_lantern_optional_scalar_type_delete"}};
const BoxKind<Handle> optional_format{{"_lantern_optional_memory_format"},
                                      {"_lantern_optional_memory_format_delete"}};
const ListKind tensors{{{"_lantern_TensorList"}, {"_lantern_TensorList_delete"}},
                       {"_lantern_TensorList_push_back"},
                       {"_lantern_TensorList_size"},
                       {"_lantern_TensorList_at"}};
const ListKind variables{{{"_lantern_variable_list_new"}, {"_lantern_variable_list_delete"}},
                         {"_lantern_variable_list_push_back"},
                         {"_lantern_variable_list_size"},
                         {"_lantern_variable_list_get"}};

}  // namespace kinds

Box lend(Handle handle) {
  return {handle, [](Handle) {}};
}

Box pack(const ListKind& kind, const Tensors& tensors) {
  Box list = kind.empty();
  const Box undefined = kinds::undefined();
  for (const Tensor& tensor : tensors) {
    kind.append(list.get(), tensor.defined() ? tensor.handle() : undefined.get());
  }
  return list;
}

Tensors unpack(const ListKind& kind, const Box& list) {
  Tensors tensors(kind.size(list.get()));
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor tensor = Tensor::adopt(kind.at(list.get(), static_cast<Index>(i)));
    if (Tensor::borrow(tensor.handle()).defined()) tensors[i] = tensor;
  }
  return tensors;
}

}  // namespace

Box box(Index value) { return kinds::index(value); }
Box box(double value) { return kinds::number(value); }
Box box(bool value) { return kinds::flag(value); }
Box box(const Sizes& sizes) { return kinds::sizes(sizes.data(), sizes.size()); }
Box box(const Tensors& tensors) { return pack(kinds::tensors, tensors); }
Box box(Scalar scalar) { return kinds::scalar(&scalar.value, "double"); }
Box box(const OptionalTensor& tensor) { return kinds::optional_tensor(tensor.value.handle()); }
Box box(OptionalSizes) { return kinds::optional_sizes(nullptr, 0, true); }
Box box(OptionalType) { return kinds::optional_type(nullptr); }
Box box(OptionalFormat) { return kinds::optional_format(nullptr); }
Box box(const Tensor& tensor) {
  return tensor.defined() ? lend(tensor.handle()) : kinds::undefined();
}
Box box(const Box& boxed) { return lend(boxed.get()); }

Box box(const Flags& flags) {
  Box list = kinds::flags();
  for (const bool flag : flags) kinds::append_flag(list.get(), flag);
  return list;
}

Tensors adopt_tensors(Handle handle) {
  return unpack(kinds::tensors, own(handle, kinds::tensors.empty.destroy));
}

bool adopt_flag(Handle handle) { return kinds::flag_value(own(handle, kinds::flag.destroy).get()); }

Index adopt_index(Handle handle) {
  return kinds::index_value(own(handle, kinds::index.destroy).get());
}

void* Tensor::new_handle() const { return kinds::variables.at(as_variables({*this}).get(), 0); }

VariableList adopt_variables(void* handle) { return own(handle, kinds::variables.empty.destroy); }

VariableList as_variables(const Tensors& tensors) { return pack(kinds::variables, tensors); }

Tensors as_tensors(const VariableList& variables) { return unpack(kinds::variables, variables); }

}  // namespace torchmem::lantern
