#include "lantern/card.h"

#include "core/convlstm/cpu/select.h"
#include "core/convlstm/cuda/choice.h"
#include "core/memory/process.h"
#include "lantern/counters/cuda.h"
#include "lantern/library.h"
#include "lantern/unfused.h"

namespace torchmem::lantern {
namespace {

namespace cuda = convlstm::cuda;
using Backend = std::shared_ptr<const convlstm::Backend>;

// R torch has no way to forbid TF32 to cuDNN, so its convolutions use it wherever the card has it.
cuda::Request request_for(const Inputs& inputs, const Settings& settings, bool trains) {
  const Tensor& weight = inputs[kWeight];
  return {settings.shape,
          weight.type().value_or(Type::kFloat32),
          weight.card().value_or(0),
          true,
          trains,
          inputs[kPeephole].defined()};
}

// Torch's operations have gradients only through autograd, and a pass that is started from here
// could wait for R's thread for ever. So the values are held against the core's CPU kernels, and
// forward alone is timed.
class HandleArena final : public cuda::Arena {
 public:
  HandleArena(const Tensor& like, const cuda::Request& request, int threads)
      : like_(like), request_(request), threads_(threads) {}

  Index headroom(Index wanted) override { return card_headroom(request_.device, wanted); }

  void load(const cuda::Sample& s) override {
    shape_ = s.shape;
    const cuda::Sample::Array* arrays[] = {&s.x, &s.h, &s.c, &s.weight, &s.bias, &s.peephole};
    for (int i = 0; i < kInputs; ++i) {
      put(*arrays[i], static_cast<Input>(i), on_cpu_.inputs[i], on_card_.inputs[i]);
    }
    put(s.dy, kH, on_cpu_.upstream.y, on_card_.upstream.y);
    put(s.dh, kH, on_cpu_.upstream.h, on_card_.upstream.h);
    put(s.dc, kC, on_cpu_.upstream.c, on_card_.upstream.c);
  }

  Results results(const Backend& fused) override {
    const Backend backend = fused ? fused : convlstm::cpu::select_backend(shape_, {}, {threads_});
    const Tensors found = compute(backend, fused ? on_card_ : on_cpu_);
    Results all;
    for (const Tensor& result : found) {
      if (!result.defined()) continue;
      const Tensor copy = like_.new_cpu_floats(result.sizes());
      copy.copy_(result);
      all.emplace_back(copy.data(), copy.data() + copy.view(convlstm::Leading::kNone).size);
    }
    return all;
  }

  void run(const Backend& fused) override {
    if (fused) {
      run_forward(plan(fused), on_card_.inputs);
    } else {
      run_unfused(shape_, on_card_.inputs);
    }
  }

 private:
  struct Operands {
    Inputs inputs;
    Outputs upstream;
  };

  // On the card it has the type of that kind of input.
  void put(const cuda::Sample::Array& array, Input kind, Tensor& on_cpu, Tensor& on_card) const {
    if (array.sizes.empty()) return;
    on_cpu = like_.new_cpu_floats(array.sizes);
    std::copy(array.values.begin(), array.values.end(), on_cpu.data());
    on_card = like_.new_empty(array.sizes, type_of(kind, request_.type));
    on_card.copy_(on_cpu);
  }

  convlstm::Plan plan(const Backend& backend) const {
    return request_.trains ? training_plan(shape_, backend, convlstm::Memory::kStore, 0)
                           : inference_plan(shape_, backend);
  }

  Tensors compute(const Backend& backend, const Operands& given) const {
    const auto [out, kept] = run_forward(plan(backend), given.inputs);
    Tensors all{out.y, out.h, out.c};
    if (!request_.trains) return all;
    const Inputs gradients = run_backward(plan(backend), given.inputs, out.y, kept, given.upstream,
                                          {true, true, true, true, true, true});
    all.insert(all.end(), gradients.begin(), gradients.end());
    return all;
  }

  const Tensor& like_;
  const cuda::Request& request_;
  const int threads_;
  convlstm::LayerShape shape_;
  Operands on_cpu_, on_card_;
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
  HandleArena arena(inputs[kWeight], request, settings.threads);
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
  Backend backend =
      cuda::foreseen_backend(request_for(inputs, settings, true), settings.options.gpu);
  if (!backend) throw Error("NVIDIA_TF32_OVERRIDE must not change between forward and backward.");
  return backend;
}

}  // namespace torchmem::lantern
