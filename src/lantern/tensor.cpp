// The operations of tensor.h that describe, make and convert tensors.
#include "lantern/tensor.h"

#include "lantern/boxes.h"

namespace torchmem::lantern {
namespace {

using Unary = Function<Handle(Handle)>;
using Binary = Function<Handle(Handle, Handle)>;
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

const Function<Handle()> new_int64_dtype("_lantern_Dtype_int64");
const Deleter delete_dtype("_lantern_Dtype_delete");
const Binary with_dtype("_lantern_TensorOptions_dtype");
const Function<Handle(const char*, Index, bool)> new_device("_lantern_Device");
const Deleter delete_device("_lantern_Device_delete");
const Binary with_device("_lantern_TensorOptions_device");
const Function<Handle()> new_options("_lantern_TensorOptions");
const Deleter delete_options("_lantern_TensorOptions_delete");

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

const Operator<Tensor, Box> convert("_lantern_Tensor_to");
const Operator<Sizes, Box, OptionalFormat> empty(
    "_lantern_empty_intarrayref_tensoroptions_memoryformat");
const Operator<Tensor, Sizes, Box> new_empty(
    "_lantern_Tensor_new_empty_tensor_intarrayref_tensoroptions");
const Operator<Tensor, Sizes, Box> new_zeros(
    "_lantern_Tensor_new_zeros_tensor_intarrayref_tensoroptions");

}  // namespace c

Box inherited_options() { return own(c::new_options(), c::delete_options); }

// It takes over `dtype`.
Box options_with(Handle dtype) {
  return own(c::with_dtype(inherited_options().get(), own(dtype, c::delete_dtype).get()),
             c::delete_options);
}

Box options_with(Type type) { return options_with(c::dtypes[static_cast<int>(type)].make()); }

// `device` is a name such as "cuda:1".
Box placed(const Box& options, const std::string& device) {
  const std::size_t colon = device.find(':');
  const bool has_index = colon != std::string::npos;
  const Box place =
      own(c::new_device(device.substr(0, colon).c_str(),
                        has_index ? std::stoi(device.substr(colon + 1)) : 0, has_index),
          c::delete_device);
  return own(c::with_device(options.get(), place.get()), c::delete_options);
}

bool holds(const Unary& predicate, const Tensor& tensor) {
  return adopt_flag(predicate(tensor.handle()));
}

template <class Answer>
Answer get(const Getter<Answer>& getter, const Tensor& tensor) {
  Answer answer{};
  if (getter(tensor.handle(), &answer) != 0) throw Error("LibTorch cannot describe a tensor.");
  return answer;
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

bool Tensor::requires_grad() const { return defined() && c::requires_grad(handle()); }

std::optional<Type> Tensor::type() const {
  if (!c::has_storage(handle())) return {};
  for (const Type known : {Type::kFloat32, Type::kFloat16, Type::kBFloat16}) {
    if (get(c::dtype, *this) == c::dtypes[static_cast<int>(known)].code()) return known;
  }
  return {};
}

Index Tensor::version() const { return adopt_index(c::version(handle())); }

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
  return c::new_empty(*this, sizes, type ? options_with(*type) : inherited_options());
}

Tensor Tensor::new_zeros(const Sizes& sizes) const {
  return c::new_zeros(*this, sizes, inherited_options());
}

Tensor Tensor::new_indices(const Sizes& values) const {
  const Box options = options_with(c::new_int64_dtype());
  const Sizes count{static_cast<Index>(values.size())};
  Tensor indices = c::new_empty(*this, count, placed(options, "cpu"));
  std::copy(values.begin(), values.end(), static_cast<Index*>(indices.first_element()));
  if (is_cpu()) return indices;
  Tensor moved = c::new_empty(*this, count, options);
  moved.copy_(indices);
  return moved;
}

Tensor new_floats(const Sizes& sizes, const std::string& device) {
  return c::empty(sizes, placed(options_with(Type::kFloat32), device), {});
}

Tensor Tensor::to(Type wanted) const {
  if (!defined() || type() == wanted) return *this;
  return c::convert(*this, options_with(wanted));
}

std::optional<Type> autocast_type(const Tensor& like) {
  const bool on_cpu = like.is_cpu();
  if (!(on_cpu ? c::cpu_autocast() : c::gpu_autocast())) return {};
  const Handle dtype = on_cpu ? c::new_cpu_autocast_dtype() : c::new_gpu_autocast_dtype();
  return c::new_empty(like, {0}, options_with(dtype)).type();
}

}  // namespace torchmem::lantern
