// The operations of tensor.h that compute.
#include "lantern/boxes.h"

namespace torchmem::lantern {
namespace {

constexpr double kSoftplusThreshold = 20;  // torch's default

namespace ops {

const Operator<Tensor> clone("_lantern_Tensor_clone");
const Operator<Tensor> lazy_clone("_lantern_Tensor__lazy_clone_tensor");
const Operator<Tensor> alias("_lantern_alias_tensor");
const Operator<Tensor> detach("_lantern_Tensor_detach_tensor");
const Operator<Tensor> contiguous("_lantern_Tensor_contiguous");
const Operator<Tensor, Sizes> reshape("_lantern_reshape_tensor_intarrayref");
const Operator<Tensor, Sizes> permute("_lantern_permute_tensor_intarrayref");
const Operator<Tensor, Sizes, bool> expand("_lantern_Tensor_expand_tensor_intarrayref_bool");
const Operator<Tensor, Index> unsqueeze("_lantern_unsqueeze_tensor_intt");
const Operator<Tensor, Index, Index, Index> narrow("_lantern_narrow_tensor_intt_intt_intt");
const Operator<Tensor, Index, Index> select("_lantern_select_tensor_intt_intt");
const Operator<Tensor, Index, Tensor> index_select("_lantern_index_select_tensor_intt_tensor");
const Operator<Tensor, Sizes> flip("_lantern_flip_tensor_intarrayref");
const Operator<Tensor, Sizes, Scalar> pad("_lantern_constant_pad_nd_tensor_intarrayref_scalar");
const Operator<Tensor, double, bool> dropout("_lantern_dropout_tensor_double_bool");
const Operator<Tensor, Tensor, Scalar> masked_fill("_lantern_masked_fill_tensor_tensor_scalar");
const Operator<Tensor> isnan("_lantern_isnan_tensor");
const Operator<Tensor> abs("_lantern_abs_tensor");
const Operator<Tensor> sigmoid("_lantern_sigmoid_tensor");
const Operator<Tensor> tanh("_lantern_tanh_tensor");
const Operator<Tensor> relu("_lantern_relu_tensor");
const Operator<Tensor, Scalar, Scalar> softplus("_lantern_softplus_tensor_scalar_scalar");
const Operator<Tensor, Index, OptionalType> log_softmax(
    "_lantern_log_softmax_tensor_intt_scalartype");
const Operator<Tensor, Sizes> average_pool("_lantern_adaptive_avg_pool2d_tensor_intarrayref");
const Operator<Tensor, Scalar> clamp_min("_lantern_clamp_min_tensor_scalar");
const Operator<Tensor, OptionalType> sum("_lantern_sum_tensor_scalartype");
const Operator<Tensor, Scalar> norm("_lantern_norm_tensor_scalar");
const Operator<Tensor, Index> unbind("_lantern_unbind_tensor_intt");
const Operator<Tensor, Tensor, bool> copy("_lantern_Tensor_copy__tensor_tensor_bool");
const Operator<Tensor, Tensor, Scalar> add_in_place("_lantern_Tensor_add__tensor_tensor_scalar");
const Operator<Tensor, Tensor> divide_in_place("_lantern_Tensor_div__tensor_tensor");

const Operator<Tensor, Tensor, Scalar> add("_lantern_add_tensor_tensor_scalar");
const Operator<Tensor, Tensor> multiply("_lantern_mul_tensor_tensor");
const Operator<Tensor, Scalar, Scalar> add_number("_lantern_add_tensor_scalar_scalar");
const Operator<Tensor, Scalar, Scalar> subtract_from("_lantern_rsub_tensor_scalar_scalar");
const Operator<Tensor, Scalar> times_number("_lantern_mul_tensor_scalar");
const Operator<Tensor, Scalar> over_number("_lantern_div_tensor_scalar");
const Operator<Tensor, Tensor, Tensor> where("_lantern_where_tensor_tensor_tensor");
const Operator<Tensors, Index> cat("_lantern_cat_constitensorlistref_intt");
const Operator<Tensors, Index> stack("_lantern_stack_tensorlist_intt");

const Operator<Tensor, Tensor, OptionalTensor, Sizes, Sizes, Sizes, bool, Sizes, Index> convolution(
    "_lantern_convolution_tensor_tensor_tensor_intarrayref_intarrayref_intarrayref_bool_"
    "intarrayref_intt");
const Operator<Tensor, Tensor, Tensor, OptionalSizes, Sizes, Sizes, Sizes, bool, Sizes, Index,
               Flags>
    convolution_backward(
        "_lantern_convolution_backward_tensor_tensor_tensor_intarrayref_intarrayref_intarrayref_"
        "intarrayref_bool_intarrayref_intt_stdarraybool");
// A tuple of results. The caller takes over each of them.
const Function<Handle(Handle, int)> tuple_at("_lantern_vector_get");
const Deleter delete_tuple("_lantern_vector_void_delete");

}  // namespace ops
}  // namespace

Tensor Tensor::clone() const { return ops::clone(*this); }
Tensor Tensor::lazy_clone() const { return ops::lazy_clone(*this); }
Tensor Tensor::alias() const { return ops::alias(*this); }
Tensor Tensor::detach() const { return ops::detach(*this); }
Tensor Tensor::contiguous() const { return ops::contiguous(*this); }
Tensor Tensor::reshape(const Sizes& sizes) const { return ops::reshape(*this, sizes); }
Tensor Tensor::permute(const Sizes& order) const { return ops::permute(*this, order); }
Tensor Tensor::expand(const Sizes& sizes) const { return ops::expand(*this, sizes, false); }
Tensor Tensor::unsqueeze(Index dim) const { return ops::unsqueeze(*this, dim); }
Tensor Tensor::narrow(Index dim, Index start, Index length) const {
  return ops::narrow(*this, dim, start, length);
}
Tensor Tensor::select(Index dim, Index index) const { return ops::select(*this, dim, index); }
Tensor Tensor::index_select(Index dim, const Tensor& indices) const {
  return ops::index_select(*this, dim, indices);
}
Tensor Tensor::flip(Index dim) const { return ops::flip(*this, {dim}); }
Tensor Tensor::pad(const Sizes& widths) const { return ops::pad(*this, widths, {0}); }
Tensor Tensor::dropout(double probability) const { return ops::dropout(*this, probability, true); }
Tensor Tensor::masked_fill(const Tensor& mask, double value) const {
  return ops::masked_fill(*this, mask, {value});
}
Tensor Tensor::isnan() const { return ops::isnan(*this); }
Tensor Tensor::abs() const { return ops::abs(*this); }
Tensor Tensor::sigmoid() const { return ops::sigmoid(*this); }
Tensor Tensor::tanh() const { return ops::tanh(*this); }
Tensor Tensor::relu() const { return ops::relu(*this); }
Tensor Tensor::softplus() const { return ops::softplus(*this, {1}, {kSoftplusThreshold}); }
Tensor Tensor::log_softmax(Index dim) const { return ops::log_softmax(*this, dim, {}); }
Tensor Tensor::grid_mean() const { return ops::average_pool(*this, {1, 1}); }
Tensor Tensor::clamp_min(double least) const { return ops::clamp_min(*this, {least}); }
Tensor Tensor::sum() const { return ops::sum(*this, {}); }
Tensor Tensor::norm() const { return ops::norm(*this, {2}); }

Tensors Tensor::unbind(Index dim) const { return adopt_tensors(ops::unbind.raw(*this, dim)); }

void Tensor::copy_(const Tensor& source, bool non_blocking) const {
  ops::copy(*this, source, non_blocking);
}
void Tensor::add_(const Tensor& other) const { ops::add_in_place(*this, other, {1}); }
void Tensor::div_(const Tensor& other) const { ops::divide_in_place(*this, other); }

Tensor operator+(const Tensor& a, const Tensor& b) { return ops::add(a, b, {1}); }
Tensor operator-(const Tensor& a, const Tensor& b) { return ops::add(a, b, {-1}); }
Tensor operator*(const Tensor& a, const Tensor& b) { return ops::multiply(a, b); }
Tensor operator+(const Tensor& a, double b) { return ops::add_number(a, {b}, {1}); }
Tensor operator-(double a, const Tensor& b) { return ops::subtract_from(b, {a}, {1}); }
Tensor operator*(const Tensor& a, double b) { return ops::times_number(a, {b}); }
Tensor operator/(const Tensor& a, double b) { return ops::over_number(a, {b}); }

Tensor where(const Tensor& condition, const Tensor& yes, const Tensor& no) {
  return ops::where(condition, yes, no);
}
Tensor cat(const Tensors& parts, Index dim) { return ops::cat(parts, dim); }
Tensor stack(const Tensors& parts, Index dim) { return ops::stack(parts, dim); }

Tensor convolve(const Tensor& image, const Tensor& weight, const Tensor& bias, const Sizes& padding,
                const Sizes& dilation) {
  const std::size_t rank = padding.size();
  return ops::convolution(image, weight, {bias}, Sizes(rank, 1), padding, dilation, false,
                          Sizes(rank, 0), 1);
}

Tensors convolution_gradients(const Tensor& upstream, const Tensor& image, const Tensor& weight,
                              const Sizes& padding, const Sizes& dilation, bool weight_gradient) {
  const std::size_t rank = padding.size();
  const Box tuple = own(
      ops::convolution_backward.raw(upstream, image, weight, {}, Sizes(rank, 1), padding, dilation,
                                    false, Sizes(rank, 0), 1, {true, weight_gradient, false}),
      ops::delete_tuple);
  Tensors gradients(3);
  for (int i = 0; i < 3; ++i) gradients[i] = Tensor::adopt(ops::tuple_at(tuple.get(), i));
  gradients.resize(weight_gradient ? 2 : 1);
  return gradients;
}

}  // namespace torchmem::lantern
