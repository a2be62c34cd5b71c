#include "lantern/card.h"

#include "core/convlstm/cuda/choice.h"
#include "core/convlstm/op/card_trial.h"
#include "core/convlstm/op/unfused.h"
#include "core/memory/process.h"
#include "lantern/counters/cuda.h"
#include "lantern/library.h"

namespace torchmem::lantern {
namespace {

namespace cuda = convlstm::cuda;
using Backend = std::shared_ptr<const convlstm::Backend>;

// R torch has no way to forbid TF32 to cuDNN, so its convolutions use it wherever the card has it.
cuda::Request request_for(const Inputs& inputs, const Settings& settings, bool trains) {
  const int card = inputs[op::kWeight].card().value_or(0);
  return op::card_request(settings.shape, inputs, trains,
                          {card, true, settings.options.memory, settings.threads});
}

// The convolutions that autograd would run for the backward of the unfused layer, on zeros.
void run_backward_convolutions(const convlstm::LayerShape& shape, const Tensor& weight,
                               bool weight_gradient) {
  Sizes image{shape.batch, shape.inputs + shape.hidden};
  Sizes padding;
  Sizes dilation;
  for (const convlstm::Axis& axis : shape.axes) {
    image.push_back(axis.size + axis.after() - axis.before());
    padding.push_back(axis.before());
    dilation.push_back(axis.dilation);
  }
  const Tensor images = weight.new_zeros(image);
  const Tensor dz =
      weight.new_zeros(shape.with_grid({shape.batch, kernels::kColumns * shape.hidden}));
  Index active = shape.batch;
  for (Index t = 0; t < shape.length(0); ++t) {
    while (shape.length(active - 1) <= t) --active;
    convolution_gradients(dz.narrow(0, 0, active), images.narrow(0, 0, active), weight, padding,
                          dilation, weight_gradient);
  }
}

class UnfusedArena final : public op::TensorArena<Tensor> {
 public:
  using TensorArena::TensorArena;

  // Torch's operations have gradients only through autograd, and a pass that is started from here
  // could wait for R's thread for ever. So of their backward only the convolutions are timed.
  void run_established(const convlstm::Plan& plan) override {
    op::run_unfused(plan.shape, inputs());
    if (!request().trains) return;
    run_backward_convolutions(plan.shape, inputs()[op::kWeight],
                              request().call.parameter_gradients);
  }
};

}  // namespace

Index card_headroom(int card, Index wanted) {
  memory::Pool* const pool = find_counted_card(memory::manager(), card);
  const memory::Usage usage = pool != nullptr ? pool->usage() : memory::Usage{};
  const Index cached = usage.reserved - usage.allocated - usage.split;
  return wanted <= cached ? wanted : std::min(wanted, cached + cuda::Device::at(card).free_bytes());
}

Backend choose_card_backend(const Inputs& inputs, const Settings& settings, bool trains) {
  const cuda::Request request = request_for(inputs, settings, trains);
  UnfusedArena arena(inputs[op::kWeight], request);
  try {
    return cuda::choose_backend(request, settings.options.gpu, arena);
  } catch (const Error& error) {
    // cuDNN's workspace, which nothing foretells, did not fit. The next call has another trial.
    const bool is_shortage = std::string(error.what()).find("out of memory") != std::string::npos;
    if (!is_shortage || settings.options.gpu == convlstm::GpuPath::kFused) throw;
    return nullptr;
  }
}

Backend chosen_card_backend(const Inputs& inputs, const Settings& settings) {
  Backend backend = cuda::tried_backend(request_for(inputs, settings, true), settings.options.gpu);
  if (!backend) throw Error("NVIDIA_TF32_OVERRIDE must not change between forward and backward.");
  return backend;
}

}  // namespace torchmem::lantern
