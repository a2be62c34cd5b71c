// Only the convolution of h has to wait for the step before. That of x, and both weight gradients,
// run over a chunk of steps at once, so a step costs one convolution and one call to the gates.
#include "libtorch/convlstm/generic/backend.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "libtorch/convlstm/generic/convolver.h"
#include "libtorch/convlstm/generic/tensor_math.h"

namespace torchmem::convlstm::generic {
namespace {

using kernels::kGates;
using kernels::kTapeValues;

// The gate values that one operation may hold: what a CPU's cache takes, what keeps a GPU busy, and
// less than that for a GPU whose user wants to save memory.
constexpr Index kCpuValues = Index{1} << 20;
constexpr Index kGpuValues = Index{1} << 25;
constexpr Index kLeanGpuValues = Index{1} << 23;

// (samples, channels, grid...) seen as (samples, pixels, channels).
at::Tensor frames_view(const at::Tensor& state) { return state.flatten(2).transpose(1, 2); }

// Steps of (samples, steps, channels, grid...) seen as (steps, samples, pixels, channels).
at::Tensor steps_view(const at::Tensor& series, Index first, Index count) {
  return series.narrow(1, first, count).flatten(3).permute({1, 0, 3, 2});
}

at::Tensor dense_copy(const at::Tensor& view) { return view.clone(at::MemoryFormat::Contiguous); }

at::Tensor step_or_undefined(const at::Tensor& steps, Index t) {
  return steps.defined() ? steps[t] : steps;
}

struct Generic final : Backend {
  Generic(const LayerShape& layer, GateKernels gate_kernels, Index batch_values, Index tape_steps)
      : shape(layer),
        gates(std::move(gate_kernels)),
        frames(std::max<Index>(batch_values / (kGates * layer.hidden * layer.pixels()), 1)),
        group(ceil_div(layer.batch,
                       ceil_div(layer.batch, std::max<Index>(frames / tape_steps, 1)))) {}

  const char* name() const override { return gates.name; }
  Partition partition() const override {
    return {1, group, kTapeValues * shape.hidden * shape.pixels()};
  }
  std::unique_ptr<Pass> start(const Parameters& parameters, const Work& work) const override;

  // The convolutions' own workspace is not ours to know.
  Index workspace(const Work& work) const override {
    const Index chunk = group * std::min(std::max<Index>(frames / group, 1), shape.steps);
    const Index per_frame = (kGates + (work.backward ? 2 : 1)) * shape.hidden + shape.inputs;
    const Index weights = kGates * shape.hidden * (shape.inputs + shape.hidden) * shape.taps();
    return (chunk * per_frame + group * gates.step_temporaries * shape.hidden) * shape.pixels() +
           (work.parameter_gradients ? 2 : 1) * weights;
  }

  const LayerShape shape;
  const GateKernels gates;
  const Index frames;  // the most that one operation takes
  const Index group;
};

class GenericPass final : public Pass {
 public:
  GenericPass(const Generic& layer, const Parameters& parameters, const Work& work)
      : layer_(layer),
        shape_(layer.shape),
        convolver_(layer.shape, parameters.weight.device()),
        wx_(channels_last(parameters.weight.narrow(1, 0, shape_.inputs))),
        wh_(channels_last(parameters.weight.narrow(1, shape_.inputs, shape_.hidden))) {
    const auto options = wx_.options().dtype(at::toOpMathType(wx_.scalar_type()));
    if (parameters.bias.defined()) bias_ = parameters.bias.to(options).contiguous();
    if (parameters.peephole.defined()) peephole_ = parameters.peephole.to(options).contiguous();
    if (work.parameter_gradients) {
      sums_.weight = at::zeros(parameters.weight.sizes(), options);
      if (bias_.defined()) sums_.bias = at::zeros(bias_.sizes(), options);
      if (peephole_.defined()) sums_.peephole = at::zeros(peephole_.sizes(), options);
    }
  }

  void forward(int /*worker*/, const Span& span, const at::Tensor& c_planes) override {
    const Index samples = span.x.size(0);
    const Index steps = span.x.size(1);
    const at::Tensor tape = tape_view(span);
    const at::Tensor c = dense_copy(frames_view(c_planes));
    at::Tensor h = span.h_before.defined() ? dense_copy(frames_view(span.h_before)) : at::Tensor();

    for (Index first = 0; first < steps; first += chunk(span)) {
      const Index count = std::min(chunk(span), steps - first);
      const at::Tensor zx =
          convolver_.apply(dense_copy(steps_view(span.x, first, count)).flatten(0, 1), wx_)
              .unflatten(0, {count, samples});
      const at::Tensor hs = zx.new_empty({count, samples, shape_.pixels(), shape_.hidden});
      for (Index t = 0; t < count; ++t) {
        const at::Tensor zh = h.defined() ? convolver_.apply(h, wh_) : at::Tensor();
        h = hs[t];
        layer_.gates.forward(
            {zx[t], zh, bias_, peephole_, c, h, step_or_undefined(tape, first + t)});
      }
      if (span.y.defined()) steps_view(span.y, first, count).copy_(hs);
    }
    frames_view(c_planes).copy_(c);
  }

  void backward(int /*worker*/, const Span& span, const SpanGradients& gradients) override {
    const Index samples = span.x.size(0);
    const at::Tensor tape = tape_view(span);
    const at::Tensor dc = dense_copy(frames_view(gradients.dc));
    at::Tensor dh = dense_copy(frames_view(gradients.dh));

    for (Index end = span.x.size(1); end > 0; end -= chunk(span)) {
      const Index count = std::min(chunk(span), end);
      const Index first = end - count;
      const at::Tensor dy = gradients.dy.defined()
                                ? dense_copy(steps_view(gradients.dy, first, count))
                                : at::Tensor();
      const at::Tensor dz = dh.new_empty({count, samples, shape_.pixels(), kGates * shape_.hidden});
      for (Index t = count - 1; t >= 0; --t) {
        layer_.gates.backward(
            {tape[first + t], peephole_, step_or_undefined(dy, t), dh, dc, dz[t]});
        if (first + t > 0 || gradients.wants_dh) dh = convolver_.input_gradient(dz[t], wh_);
      }
      if (gradients.dx.defined()) {
        steps_view(gradients.dx, first, count)
            .copy_(convolver_.input_gradient(dz.flatten(0, 1), wx_).unflatten(0, {count, samples}));
      }
      if (sums_.weight.defined()) add_parameter_gradients(span, first, dz);
    }
    if (gradients.wants_dh) frames_view(gradients.dh).copy_(dh);
    frames_view(gradients.dc).copy_(dc);
  }

  Parameters parameter_gradients() override { return sums_; }

 private:
  Index chunk(const Span& span) const { return std::max<Index>(layer_.frames / span.x.size(0), 1); }

  // (steps, samples, pixels, kTapeValues hidden), or undefined.
  at::Tensor tape_view(const Span& span) const {
    if (!span.tape.defined()) return span.tape;
    return span.tape.unflatten(2, {shape_.pixels(), kTapeValues * shape_.hidden}).transpose(0, 1);
  }

  // The h that came before each of `count` steps, leaving out a leading zero state.
  at::Tensor previous_h(const Span& span, Index first, Index count) const {
    if (first > 0) return dense_copy(steps_view(span.y, first - 1, count));
    const at::Tensor earlier = steps_view(span.y, 0, count - 1);
    if (!span.h_before.defined()) return dense_copy(earlier);
    at::Tensor all = earlier.new_empty({count, earlier.size(1), shape_.pixels(), shape_.hidden});
    all[0].copy_(frames_view(span.h_before));
    all.slice(0, 1).copy_(earlier);
    return all;
  }

  void add_parameter_gradients(const Span& span, Index first, const at::Tensor& dz) {
    const Index count = dz.size(0);
    const at::Tensor x = dense_copy(steps_view(span.x, first, count));
    sums_.weight.narrow(1, 0, shape_.inputs)
        .add_(convolver_.weight_gradient(dz.flatten(0, 1), x.flatten(0, 1), wx_));
    const at::Tensor h = previous_h(span, first, count);
    if (h.size(0) > 0) {
      sums_.weight.narrow(1, shape_.inputs, shape_.hidden)
          .add_(convolver_.weight_gradient(dz.slice(0, count - h.size(0)).flatten(0, 1),
                                           h.flatten(0, 1), wh_));
    }
    const auto total = [&](const at::Tensor& steps) {
      return steps.sum({0, 1, 2}, false, sums_.weight.scalar_type());
    };
    if (sums_.bias.defined()) sums_.bias.add_(total(dz));
    if (sums_.peephole.defined()) {
      const TensorTape tape = split_tape(tape_view(span).narrow(0, first, count));
      const auto shares = peephole_gradient(tape.gates, tape.c_prev, split_gates(dz));
      sums_.peephole.add_(at::stack({total(shares.i), total(shares.f), total(shares.o)}));
    }
  }

  const Generic& layer_;
  const LayerShape& shape_;
  const Convolver convolver_;
  const at::Tensor wx_, wh_;
  at::Tensor bias_, peephole_;
  Parameters sums_;
};

std::unique_ptr<Pass> Generic::start(const Parameters& parameters, const Work& work) const {
  return std::make_unique<GenericPass>(*this, parameters, work);
}

}  // namespace

std::shared_ptr<const Backend> make_backend(const LayerShape& shape, GateKernels gates, bool on_cpu,
                                            Index replayed_steps) {
  const Index values = on_cpu ? kCpuValues : (replayed_steps > 0 ? kLeanGpuValues : kGpuValues);
  return std::make_shared<Generic>(shape, std::move(gates), values,
                                   std::max<Index>(replayed_steps, 1));
}

}  // namespace torchmem::convlstm::generic
