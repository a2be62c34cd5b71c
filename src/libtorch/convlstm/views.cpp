#include "libtorch/convlstm/views.h"

namespace torchmem::convlstm {
namespace {

// In the order of Type.
constexpr std::array<at::ScalarType, 4> kDtypes{at::kHalf, at::kBFloat16, at::kFloat, at::kDouble};

Layout layout_of(const at::Tensor& tensor) {
  return {tensor.sizes().data(), tensor.strides().data(), tensor.dim()};
}

}  // namespace

Type type_of(at::ScalarType dtype) {
  const auto* found = std::find(kDtypes.begin(), kDtypes.end(), dtype);
  TORCH_CHECK(found != kDtypes.end(), "A ConvLSTM cannot run in ", dtype, ".");
  return static_cast<Type>(found - kDtypes.begin());
}

at::ScalarType dtype_of(Type type) { return kDtypes.at(static_cast<std::size_t>(type)); }

at::Tensor with_dense_frames(const at::Tensor& tensor, Leading leading) {
  // LibTorch may only have noted that a tensor is negated, or all zeros, and not have stored that.
  const bool usable = !tensor.defined() || (has_dense_frames(layout_of(tensor), leading) &&
                                            !tensor.is_neg() && !tensor._is_zerotensor());
  return usable ? tensor : tensor.clone(at::MemoryFormat::Contiguous);
}

View view_of(const at::Tensor& tensor, Leading leading) {
  if (!tensor.defined()) return {};
  // Asking for a writable pointer would copy an input that a checkpoint shares. The op writes only
  // to tensors that it has made.
  const void* data = tensor.is_cpu() || tensor.is_cuda() ? tensor.const_data_ptr() : nullptr;
  View view =
      view_of(const_cast<void*>(data), type_of(tensor.scalar_type()), layout_of(tensor), leading);
  view.handle = tensor.unsafeGetTensorImpl();
  return view;
}

at::Tensor tensor_of(const View& view) {
  if (!view.defined()) return {};
  const at::Tensor whole(c10::intrusive_ptr<at::TensorImpl, at::UndefinedTensorImpl>::reclaim_copy(
      static_cast<at::TensorImpl*>(view.handle)));
  return whole.as_strided({view.samples, view.steps, view.size},
                          {view.sample_stride, view.step_stride, 1},
                          whole.storage_offset() + view.offset);
}

}  // namespace torchmem::convlstm
