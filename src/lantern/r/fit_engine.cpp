// What the fit needs of lantern's tensors. core/fit/tensors.h describes it.
#include "r/fit_engine.h"

#include "lantern/boxes.h"
#include "lantern/r/tensors.h"

namespace torchmem::lantern {
namespace {

namespace training {

const Function<void(bool)> set_grad_mode("_lantern_autograd_set_grad_mode");
const Function<void(Handle outputs, Handle seeds, bool retain_graph, bool create_graph)> backward(
    "_lantern_autograd_backward");
const Operator<Tensor, bool> require_gradient("_lantern_Tensor_requires_grad__tensor_bool");
const Operator<Tensor> gradient("_lantern_Tensor_grad");
const Function<void(Handle, Handle)> set_gradient("_lantern_Tensor_set_grad_");
const Operator<Tensors, Tensors, Tensors, Tensors, Tensors, Tensors, double, double, double, double,
               double, bool, bool, OptionalTensor, OptionalTensor>
    adam(
        "_lantern__fused_adam__tensorlist_tensorlist_tensorlist_tensorlist_tensorlist_tensorlist_"
        "double_double_double_double_double_bool_bool_tensor_tensor");

}  // namespace training
}  // namespace
}  // namespace torchmem::lantern

template <>
struct torchmem::fit::Adapter<torchmem::lantern::Tensor> : convlstm::op::Adapter<lantern::Tensor> {
  using Stack = lantern::Stack;

  class Autograd {
   public:
    explicit Autograd(bool is_enabled) { lantern::training::set_grad_mode(is_enabled); }
    ~Autograd() { lantern::training::set_grad_mode.unchecked()(saved_); }

   private:
    const bool saved_ = is_grad_enabled();
  };

  // This host prepares the weights at each call.
  static void keep_prepared_weights(Stack& /*stack*/) {}

  static Tensor abs(const Tensor& tensor) { return tensor.abs(); }
  static Tensor softplus(const Tensor& tensor) { return tensor.softplus(); }
  static Tensor grid_mean(const Tensor& tensor) { return tensor.grid_mean(); }
  static Tensor stack(const Tensors& parts, Index dim) { return lantern::stack(parts, dim); }
  static Tensor where(const Tensor& condition, const Tensor& yes, const Tensor& no) {
    return lantern::where(condition, yes, no);
  }

  static void require_gradient(const Tensor& weight) {
    lantern::training::require_gradient(weight, true);
  }

  // A CPU's pass runs on this thread, which a forked child has too. Any other device's runs on a
  // thread of LibTorch's that may ask R to collect, which only R torch's $backward() answers.
  static Tensors gradients(const Tensor& loss, const Tensors& weights) {
    namespace training = lantern::training;
    // A pass that failed may have left some.
    const auto drop_gradients = [&] {
      for (const Tensor& weight : weights) {
        training::set_gradient(weight.handle(), box(Tensor()).get());
      }
    };
    drop_gradients();
    if (loss.is_cpu()) {
      training::backward(lantern::as_variables({loss}).get(), lantern::as_variables({}).get(),
                         false, false);
    } else {
      const Rcpp::Function backward("backward_from", Rcpp::Environment::namespace_env("torchmem"));
      backward(r::wrap_tensor(loss));
    }
    Tensors found;
    for (const Tensor& weight : weights) found.push_back(training::gradient(weight));
    drop_gradients();
    return found;
  }

  static void adam(const Tensors& weights, const Tensors& gradients, const Tensors& mean,
                   const Tensors& variance, const Tensors& steps, const AdamStep& how) {
    lantern::training::adam.raw(weights, gradients, mean, variance, {}, steps, how.learning_rate,
                                how.beta1, how.beta2, 0, how.epsilon, false, false, {}, {});
  }
};

const torchmem::r::FitEngine& torchmem::r::fit_engine() {
  static const TensorFitEngine<lantern::Tensor, as_tensor, wrap_tensor, as_stack> engine;
  return engine;
}
