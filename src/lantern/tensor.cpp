#include "lantern/tensor.h"

#include "lantern/library.h"

namespace torchmem::lantern {
namespace {

using Handle = void*;
using Deleter = Function<void(Handle)>;
using Unary = Function<Handle(Handle)>;
using Binary = Function<Handle(Handle, Handle)>;
using Ternary = Function<Handle(Handle, Handle, Handle)>;
using Question = Function<bool(Handle)>;

// The shim's functions return a status, and their answer through a pointer.
template <class Answer>
using Getter = Function<std::int32_t(Handle, Answer*)>;

namespace c {

const Getter<Index> storage_offset("aoti_torch_get_storage_offset");
const Getter<Index> rank("aoti_torch_get_dim");
const Getter<Index*> sizes("aoti_torch_get_sizes");
const Getter<Index*> strides("aoti_torch_get_strides");
const Getter<std::int32_t> dtype("aoti_torch_get_dtype");
const Getter<std::int32_t> device_type("aoti_torch_get_device_type");
const Getter<std::int32_t> device_index("aoti_torch_get_device_index");
const Function<std::int32_t()> cuda("aoti_torch_device_type_cuda");
const Function<std::int32_t()> cpu("aoti_torch_device_type_cpu");

// In the order of Type.
const struct {
  Function<std::int32_t()> code;
  Function<Handle()> make;
} dtypes[] = {{{"aoti_torch_dtype_float16"}, {"_lantern_Dtype_float16"}},
              {{"aoti_torch_dtype_bfloat16"}, {"_lantern_Dtype_bfloat16"}},
              {{"aoti_torch_dtype_float32"}, {"_lantern_Dtype_float32"}}};
const Function<bool()> cpu_autocast("_lantern_amp_is_autocast_cpu_enabled");
const Function<Handle()> new_cpu_autocast_dtype("_lantern_amp_autocast_get_cpu_dtype");
const Function<bool()> gpu_autocast("_lantern_amp_is_autocast_gpu_enabled");
const Function<Handle()> new_gpu_autocast_dtype("_lantern_amp_autocast_get_gpu_dtype");

// Lantern's operators take every argument in a box, which the caller makes and deletes.
const Function<Handle(Index)> new_index("_lantern_int64_t");
const Function<Index(Handle)> index_value("_lantern_int64_t_get");
const Deleter delete_index("_lantern_int64_t_delete");
const Function<Handle(const Index*, std::size_t)> new_sizes("_lantern_vector_int64_t");
const Deleter delete_sizes("_lantern_vector_int64_t_delete");
const Function<Handle(bool)> new_flag("_lantern_bool");
const Question flag_value("_lantern_bool_get");
const Deleter delete_flag("_lantern_bool_delete");
const Function<Handle(const void*, const char*)> new_scalar("_lantern_Scalar");
const Deleter delete_scalar("_lantern_Scalar_delete");
const Function<Handle(double)> new_number("_lantern_double");
const Deleter delete_number("_lantern_double_delete");
const Function<Handle()> new_int64_dtype("_lantern_Dtype_int64");
const Deleter delete_dtype("_lantern_Dtype_delete");
const Binary with_dtype("_lantern_TensorOptions_dtype");
const Function<Handle(const char*, Index, bool)> new_device("_lantern_Device");
const Deleter delete_device("_lantern_Device_delete");
const Binary with_device("_lantern_TensorOptions_device");
const Function<Handle()> new_options("_lantern_TensorOptions");
const Deleter delete_options("_lantern_TensorOptions_delete");
const Unary new_optional("_lantern_optional_tensor");
const Deleter delete_optional("_lantern_optional_tensor_delete");
const Function<Handle(const Index*, std::size_t, bool is_null)> new_optional_sizes(
    "_lantern_optional_vector_int64_t");
const Deleter delete_optional_sizes("_lantern_optional_vector_int64_t_delete");
const Function<Handle()> new_flags("_lantern_vector_bool_new");
const Function<void(Handle, bool)> append_flag("_lantern_vector_bool_push_back");
const Deleter delete_flags("_lantern_vector_bool_delete");
// A tuple of results. The caller takes over each of them.
const Function<Handle(Handle, int)> tuple_at("_lantern_vector_get");
const Deleter delete_tuple("_lantern_vector_void_delete");
const Unary new_optional_format("_lantern_optional_memory_format");
const Deleter delete_optional_format("_lantern_optional_memory_format_delete");

const Function<Handle()> undefined("_lantern_Tensor_undefined");
const Deleter delete_tensor("_lantern_Tensor_delete");
const Question is_undefined("_lantern_Tensor_is_undefined");
const Question has_storage("_lantern_Tensor_has_storage");
const Unary storage("_lantern_Tensor_storage");
const Unary storage_data("_lantern_Storage_data_ptr");
const Deleter delete_storage("_lantern_Storage_delete");
const Function<Index(Handle)> element_size("_lantern_Tensor_element_size");
const Question requires_grad("_lantern_Tensor_requires_grad");
const Unary version("_lantern_Tensor__version_tensor");
const Unary is_complex("_lantern_Tensor_is_complex_tensor");
const Unary is_neg("_lantern_Tensor_is_neg_tensor");
const Unary is_zero("_lantern_Tensor__is_zerotensor_tensor");

const Unary contiguous("_lantern_Tensor_contiguous");
const Unary clone("_lantern_Tensor_clone");
const Unary lazy_clone("_lantern_Tensor__lazy_clone_tensor");
const Unary detach("_lantern_Tensor_detach_tensor");
const Unary abs("_lantern_abs_tensor");
const Unary alias("_lantern_alias_tensor");
const Unary sigmoid("_lantern_sigmoid_tensor");
const Unary tanh("_lantern_tanh_tensor");
const Binary convert("_lantern_Tensor_to");
const Binary multiply("_lantern_mul_tensor_tensor");
const Binary reshape("_lantern_reshape_tensor_intarrayref");
const Binary cat("_lantern_cat_constitensorlistref_intt");
const Binary unbind("_lantern_unbind_tensor_intt");
const Binary flip("_lantern_flip_tensor_intarrayref");
const Ternary copy("_lantern_Tensor_copy__tensor_tensor_bool");
const Ternary index_select("_lantern_index_select_tensor_intt_tensor");
const Ternary dropout("_lantern_dropout_tensor_double_bool");
const Ternary add("_lantern_add_tensor_tensor_scalar");
const Ternary empty("_lantern_empty_intarrayref_tensoroptions_memoryformat");
const Ternary new_empty("_lantern_Tensor_new_empty_tensor_intarrayref_tensoroptions");
const Ternary new_zeros("_lantern_Tensor_new_zeros_tensor_intarrayref_tensoroptions");
const Function<Handle(Handle, Handle, Handle, Handle)> narrow(
    "_lantern_narrow_tensor_intt_intt_intt");
const Function<Handle(Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle)>
    convolution(
        "_lantern_convolution_tensor_tensor_tensor_intarrayref_intarrayref_intarrayref_bool_"
        "intarrayref_intt");
const Function<Handle(Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle,
                      Handle, Handle)>
    convolution_backward(
        "_lantern_convolution_backward_tensor_tensor_tensor_intarrayref_intarrayref_intarrayref_"
        "intarrayref_bool_intarrayref_intt_stdarraybool");

// Lantern has two kinds of list: one for operators, and one for autograd.
struct List {
  Function<Handle()> make;
  Deleter destroy;
  Function<void(Handle, Handle)> append;
  Function<Index(Handle)> size;
  Function<Handle(Handle, Index)> at;
};

const List tensor_list{{"_lantern_TensorList"},
                       {"_lantern_TensorList_delete"},
                       {"_lantern_TensorList_push_back"},
                       {"_lantern_TensorList_size"},
                       {"_lantern_TensorList_at"}};
const List variable_list{{"_lantern_variable_list_new"},
                         {"_lantern_variable_list_delete"},
                         {"_lantern_variable_list_push_back"},
                         {"_lantern_variable_list_size"},
                         {"_lantern_variable_list_get"}};

}  // namespace c

Box own(Handle handle, const Deleter& deleter) { return {handle, deleter.unchecked()}; }
Box box(Index value) { return own(c::new_index(value), c::delete_index); }
Box box(const Sizes& sizes) {
  return own(c::new_sizes(sizes.data(), sizes.size()), c::delete_sizes);
}
Box flag(bool value) { return own(c::new_flag(value), c::delete_flag); }
Box inherited_options() { return own(c::new_options(), c::delete_options); }

// It takes over `dtype`.
Box options_with(Handle dtype) {
  return own(c::with_dtype(inherited_options().get(), own(dtype, c::delete_dtype).get()),
             c::delete_options);
}

Box options_with(Type type) { return options_with(c::dtypes[static_cast<int>(type)].make()); }

Box on_cpu(const Box& options) {
  const Box cpu = own(c::new_device("cpu", 0, false), c::delete_device);
  return own(c::with_device(options.get(), cpu.get()), c::delete_options);
}

Tensor empty(const Tensor& like, const Sizes& sizes, const Box& options) {
  return Tensor::adopt(c::new_empty(like.handle(), box(sizes).get(), options.get()));
}

bool holds(const Unary& predicate, const Tensor& tensor) {
  return c::flag_value(own(predicate(tensor.handle()), c::delete_flag).get());
}

template <class Answer>
Answer get(const Getter<Answer>& getter, const Tensor& tensor) {
  Answer answer{};
  if (getter(tensor.handle(), &answer) != 0) throw Error("LibTorch cannot describe a tensor.");
  return answer;
}

Box pack(const c::List& kind, const Tensors& tensors) {
  Box list = own(kind.make(), kind.destroy);
  const Box undefined = own(c::undefined(), c::delete_tensor);
  for (const Tensor& tensor : tensors) {
    kind.append(list.get(), tensor.defined() ? tensor.handle() : undefined.get());
  }
  return list;
}

Tensors unpack(const c::List& kind, const Box& list) {
  Tensors tensors(kind.size(list.get()));
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor tensor = Tensor::adopt(kind.at(list.get(), static_cast<Index>(i)));
    if (!c::is_undefined(tensor.handle())) tensors[i] = tensor;
  }
  return tensors;
}

}  // namespace

Tensor Tensor::adopt(void* handle) {
  Tensor tensor;
  tensor.handle_ = own(handle, c::delete_tensor);
  return tensor;
}

Tensor Tensor::borrow(void* handle) {
  Tensor tensor;
  if (handle != nullptr && !c::is_undefined(handle)) tensor.handle_.reset(handle, [](void*) {});
  return tensor;
}

void* Tensor::new_handle() const { return c::variable_list.at(as_variables({*this}).get(), 0); }

bool Tensor::requires_grad() const { return defined() && c::requires_grad(handle()); }

std::optional<Type> Tensor::type() const {
  if (!c::has_storage(handle())) return {};
  for (const Type known : {Type::kFloat32, Type::kFloat16, Type::kBFloat16}) {
    if (get(c::dtype, *this) == c::dtypes[static_cast<int>(known)].code()) return known;
  }
  return {};
}

Index Tensor::version() const {
  return c::index_value(own(c::version(handle()), c::delete_index).get());
}

bool Tensor::is_complex() const { return holds(c::is_complex, *this); }

bool Tensor::is_cpu() const { return get(c::device_type, *this) == c::cpu(); }

std::optional<int> Tensor::card() const {
  if (get(c::device_type, *this) != c::cuda()) return {};
  return get(c::device_index, *this);
}

convlstm::Layout Tensor::layout() const {
  return {get(c::sizes, *this), get(c::strides, *this), get(c::rank, *this)};
}

Sizes Tensor::sizes() const {
  if (!defined()) return {};
  const convlstm::Layout all = layout();
  return {all.sizes, all.sizes + all.rank};
}

void* Tensor::storage() const {
  if (!c::has_storage(handle())) return nullptr;
  return c::storage_data(own(c::storage(handle()), c::delete_storage).get());
}

void* Tensor::first_element() const {
  auto* const start = static_cast<char*>(storage());
  if (start == nullptr) return nullptr;
  return start + get(c::storage_offset, *this) * c::element_size(handle());
}

float* Tensor::data() const { return static_cast<float*>(first_element()); }

Tensor Tensor::with_dense_frames(convlstm::Leading leading) const {
  if (!defined()) return {};
  // A tensor may only be flagged as negated or as all zeros, with other values or none in memory.
  const bool lazy = holds(c::is_neg, *this) || holds(c::is_zero, *this);
  const Tensor plain = lazy ? clone() : *this;
  return has_dense_frames(plain.layout(), leading) ? plain : plain.contiguous();
}

convlstm::View Tensor::view(convlstm::Leading leading) const {
  if (!defined()) return {};
  const std::optional<Type> known = type();
  if (!known) throw Error("The fused op takes only dense tensors in float32 or a 16-bit type.");
  return view_of(first_element(), *known, layout(), leading);
}

Tensor Tensor::new_empty(const Sizes& sizes, std::optional<Type> type) const {
  return empty(*this, sizes, type ? options_with(*type) : inherited_options());
}

Tensor Tensor::new_zeros(const Sizes& sizes) const {
  return adopt(c::new_zeros(handle(), box(sizes).get(), inherited_options().get()));
}

Tensor Tensor::new_indices(const Sizes& values) const {
  const Box options = options_with(c::new_int64_dtype());
  const Sizes count{static_cast<Index>(values.size())};
  Tensor indices = empty(*this, count, on_cpu(options));
  std::copy(values.begin(), values.end(), static_cast<Index*>(indices.first_element()));
  if (is_cpu()) return indices;
  Tensor moved = empty(*this, count, options);
  moved.copy_(indices);
  return moved;
}

Tensor new_cpu_floats(const Sizes& sizes) {
  const Box any_format = own(c::new_optional_format(nullptr), c::delete_optional_format);
  return Tensor::adopt(
      c::empty(box(sizes).get(), on_cpu(options_with(Type::kFloat32)).get(), any_format.get()));
}

Tensor Tensor::to(Type wanted) const {
  if (!defined() || type() == wanted) return *this;
  return adopt(c::convert(handle(), options_with(wanted).get()));
}

void Tensor::copy_(const Tensor& source) const {
  adopt(c::copy(handle(), source.handle(), flag(false).get()));
}

Tensor Tensor::clone() const { return adopt(c::clone(handle())); }

Tensor Tensor::lazy_clone() const { return adopt(c::lazy_clone(handle())); }
Tensor Tensor::detach() const { return adopt(c::detach(handle())); }
Tensor Tensor::contiguous() const { return adopt(c::contiguous(handle())); }
Tensor Tensor::abs() const { return adopt(c::abs(handle())); }
Tensor Tensor::alias() const { return adopt(c::alias(handle())); }

Tensor Tensor::reshape(const Sizes& sizes) const {
  return adopt(c::reshape(handle(), box(sizes).get()));
}

Tensor Tensor::narrow(Index dim, Index start, Index length) const {
  return adopt(c::narrow(handle(), box(dim).get(), box(start).get(), box(length).get()));
}

Tensor Tensor::index_select(Index dim, const Tensor& indices) const {
  return adopt(c::index_select(handle(), box(dim).get(), indices.handle()));
}

Tensor Tensor::flip(Index dim) const { return adopt(c::flip(handle(), box(Sizes{dim}).get())); }

Tensor Tensor::dropout(double probability) const {
  const Box share = own(c::new_number(probability), c::delete_number);
  return adopt(c::dropout(handle(), share.get(), flag(true).get()));
}

Tensor Tensor::sigmoid() const { return adopt(c::sigmoid(handle())); }

Tensor Tensor::tanh() const { return adopt(c::tanh(handle())); }

std::optional<Type> autocast_type(const Tensor& like) {
  const bool on_cpu = like.is_cpu();
  if (!(on_cpu ? c::cpu_autocast() : c::gpu_autocast())) return {};
  const Handle dtype = on_cpu ? c::new_cpu_autocast_dtype() : c::new_gpu_autocast_dtype();
  return empty(like, {0}, options_with(dtype)).type();
}

Tensor operator+(const Tensor& a, const Tensor& b) {
  const int one = 1;
  const Box factor = own(c::new_scalar(&one, "int"), c::delete_scalar);
  return Tensor::adopt(c::add(a.handle(), b.handle(), factor.get()));
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  return Tensor::adopt(c::multiply(a.handle(), b.handle()));
}

Tensor cat(const Tensors& parts, Index dim) {
  return Tensor::adopt(c::cat(pack(c::tensor_list, parts).get(), box(dim).get()));
}

Tensors Tensor::unbind(Index dim) const {
  return unpack(c::tensor_list, own(c::unbind(handle(), box(dim).get()), c::tensor_list.destroy));
}

Tensor convolve(const Tensor& image, const Tensor& weight, const Tensor& bias, const Sizes& padding,
                const Sizes& dilation) {
  const Box optional_bias = own(c::new_optional(bias.handle()), c::delete_optional);
  const Box stride = box(Sizes(padding.size(), 1));
  const Box transposed = flag(false);
  const Box output_padding = box(Sizes(padding.size(), 0));
  const Box groups = box(1);
  return Tensor::adopt(c::convolution(image.handle(), weight.handle(), optional_bias.get(),
                                      stride.get(), box(padding).get(), box(dilation).get(),
                                      transposed.get(), output_padding.get(), groups.get()));
}

Tensors convolution_gradients(const Tensor& upstream, const Tensor& image, const Tensor& weight,
                              const Sizes& padding, const Sizes& dilation, bool weight_gradient) {
  const Box no_bias = own(c::new_optional_sizes(nullptr, 0, true), c::delete_optional_sizes);
  const Box wanted = own(c::new_flags(), c::delete_flags);
  for (const bool is_wanted : {true, weight_gradient, false})
    c::append_flag(wanted.get(), is_wanted);
  const Box tuple =
      own(c::convolution_backward(upstream.handle(), image.handle(), weight.handle(), no_bias.get(),
                                  box(Sizes(padding.size(), 1)).get(), box(padding).get(),
                                  box(dilation).get(), flag(false).get(),
                                  box(Sizes(padding.size(), 0)).get(), box(1).get(), wanted.get()),
          c::delete_tuple);
  Tensors gradients(3);
  for (int i = 0; i < 3; ++i) gradients[i] = Tensor::adopt(c::tuple_at(tuple.get(), i));
  gradients.resize(weight_gradient ? 2 : 1);
  return gradients;
}

VariableList adopt_variables(void* handle) { return own(handle, c::variable_list.destroy); }

VariableList as_variables(const Tensors& tensors) { return pack(c::variable_list, tensors); }

Tensors as_tensors(const VariableList& variables) { return unpack(c::variable_list, variables); }

}  // namespace torchmem::lantern
