// Only the convolution of h has to wait for the step before. That of x, and both weight gradients,
// run over a chunk of steps at once, so a step costs one convolution and one call to the gates.
//
// chunking.cpp counts the tensors that exist here at one time, and a test holds it to that.
#include "libtorch/convlstm/generic/backend.h"

#include <ATen/TensorOperators.h>

#include "core/convlstm/chunking.h"
#include "core/kernels/cells/all.h"
#include "libtorch/convlstm/generic/convolver.h"
#include "libtorch/convlstm/views.h"

namespace torchmem::convlstm::generic {
namespace {

using kernels::kColumns;

at::Tensor dense_copy(const at::Tensor& view) { return view.clone(at::MemoryFormat::Contiguous); }

at::Tensor step_or_undefined(const at::Tensor& steps, Index t) {
  return steps.defined() ? steps[t] : steps;
}

at::Tensor shaped(const View& parameter, at::IntArrayRef sizes) {
  return parameter.defined() ? tensor_of(parameter).view(sizes) : at::Tensor();
}

class GenericPass final : public Pass {
 public:
  GenericPass(const LayerShape& shape, const GateKernels& gates, const Chunking& chunking)
      : shape_(shape), gates_(gates), chunking_(chunking) {}

  Partition partition() const override { return {1, chunking_.group}; }

  void prepare(const ParameterViews& parameters, const ParameterViews& gradients) override {
    const std::vector<Index> weight_sizes =
        shape_.with_kernel({kColumns * shape_.hidden, shape_.inputs + shape_.hidden});
    const at::Tensor weight = shaped(parameters.weight, weight_sizes);
    convolver_ = std::make_unique<Convolver>(shape_, weight.device());
    wx_ = channels_last(weight.narrow(1, 0, shape_.inputs));
    wh_ = channels_last(weight.narrow(1, shape_.inputs, shape_.hidden));
    bias_ = shaped(parameters.bias, {-1});
    peephole_ = shaped(parameters.peephole, {-1, shape_.hidden});
    dweight_ = shaped(gradients.weight, weight_sizes);
    dbias_ = shaped(gradients.bias, {-1});
    dpeephole_ = shaped(gradients.peephole, {-1, shape_.hidden});
    for (const at::Tensor& sum : {dweight_, dbias_, dpeephole_}) {
      if (sum.defined()) sum.zero_();
    }
  }

  void forward(int /*worker*/, const Span& span, const View& c_planes) override {
    const Index chunk = std::min(chunking_.steps, span.x.steps);
    const at::Tensor tape = tape_of(span);
    const at::Tensor c = dense_state(c_planes);
    const at::Tensor mask = dense_state(span.mask);
    // Every chunk writes over these, once it has convolved the last of them.
    const at::Tensor hs = wh_.new_empty({chunk, span.x.samples, shape_.pixels(), shape_.hidden});
    at::Tensor h = span.h_before.defined() ? hs[0].copy_(frames(span.h_before)[0]) : at::Tensor();

    for (Index first = 0; first < span.x.steps; first += chunk) {
      const Index count = std::min(chunk, span.x.steps - first);
      const at::Tensor zx = convolver_->apply(dense_frames(span.x, first, count), wx_)
                                .unflatten(0, {count, span.x.samples});
      for (Index t = 0; t < count; ++t) {
        const at::Tensor zh =
            h.defined() ? convolver_->apply(mask.defined() ? h * mask : h, wh_) : at::Tensor();
        h = hs[t];
        gates_.forward(
            {shape_.cell, zx[t], zh, bias_, peephole_, c, h, step_or_undefined(tape, first + t)});
      }
      if (span.y.defined()) frames(span.y.slice_steps(first, count)).copy_(hs.slice(0, 0, count));
    }
    frames(c_planes)[0].copy_(c);
  }

  void backward(int /*worker*/, const Span& span, const SpanGradients& gradients) override {
    const Index samples = span.x.samples;
    const at::Tensor tape = tape_of(span);
    const at::Tensor dc = dense_state(gradients.dc);
    const at::Tensor mask = dense_state(span.mask);
    at::Tensor dh = dense_state(gradients.dh);

    for (Index end = span.x.steps; end > 0; end -= chunking_.steps) {
      const Index count = std::min(chunking_.steps, end);
      const Index first = end - count;
      const at::Tensor dz =
          dh.new_empty({count, samples, shape_.pixels(), kColumns * shape_.hidden});
      at::Tensor dy = gradients.dy.defined()
                          ? dense_copy(frames(gradients.dy.slice_steps(first, count)))
                          : at::Tensor();
      for (Index t = count - 1; t >= 0; --t) {
        const View before = shape_.traits().carries_output ? span.h_before_step(first + t) : View{};
        gates_.backward({shape_.cell, tape[first + t], peephole_, dense_state(before),
                         step_or_undefined(dy, t), dh, dc, dz[t]});
        if (first + t == 0 && !gradients.wants_dh) break;
        dh = convolver_->input_gradient(dz[t], wh_);
        if (mask.defined()) dh.mul_(mask);
      }
      dy.reset();
      if (gradients.dx.defined()) {
        frames(gradients.dx.slice_steps(first, count))
            .copy_(
                convolver_->input_gradient(dz.flatten(0, 1), wx_).unflatten(0, {count, samples}));
      }
      if (dweight_.defined()) add_weight_gradient(span, first, dz, mask);
      if (dbias_.defined()) dbias_.add_(total(dz));
      if (dpeephole_.defined()) add_peephole_gradient(tape.narrow(0, first, count), dz);
    }
    if (gradients.wants_dh) frames(gradients.dh)[0].copy_(dh);
    frames(gradients.dc)[0].copy_(dc);
  }

  void assign(const View& to, const View& from) override {
    from.defined() ? tensor_of(to).copy_(tensor_of(from)) : tensor_of(to).zero_();
  }

  void finish() override {}

 private:
  // Planes seen as (steps, samples, pixels, channels).
  at::Tensor frames(const View& planes) const {
    return tensor_of(planes)
        .unflatten(2, {planes.size / shape_.pixels(), shape_.pixels()})
        .permute({1, 0, 3, 2});
  }

  // A copy of a state, which may be undefined, as (samples, pixels, channels).
  at::Tensor dense_state(const View& planes) const {
    return planes.defined() ? dense_copy(frames(planes)[0]) : at::Tensor();
  }

  // A copy of some steps, as the convolver takes them.
  at::Tensor dense_frames(const View& planes, Index first, Index count) const {
    return dense_copy(frames(planes.slice_steps(first, count))).flatten(0, 1);
  }

  // (steps, samples, pixels, the cell's values x hidden), or undefined.
  at::Tensor tape_of(const Span& span) const {
    if (!span.tape.defined()) return {};
    return tensor_of(span.tape).unflatten(2, {shape_.pixels(), -1}).transpose(0, 1);
  }

  // The h that came before each of `count` steps, leaving out a leading zero state.
  at::Tensor previous_h(const Span& span, Index first, Index count) const {
    if (first > 0) return dense_frames(span.y, first - 1, count);
    if (!span.h_before.defined()) return dense_frames(span.y, 0, count - 1);
    const at::Tensor all = wh_.new_empty({count, span.y.samples, shape_.pixels(), shape_.hidden});
    all.slice(0, 0, 1).copy_(frames(span.h_before));
    all.slice(0, 1).copy_(frames(span.y.slice_steps(0, count - 1)));
    return all.flatten(0, 1);
  }

  void add_weight_gradient(const Span& span, Index first, const at::Tensor& dz,
                           const at::Tensor& mask) const {
    const Index count = dz.size(0);
    const at::Tensor flat = dz.flatten(0, 1);
    dweight_.narrow(1, 0, shape_.inputs)
        .add_(convolver_->weight_gradient(flat, dense_frames(span.x, first, count), wx_));
    if (const at::Tensor h = previous_h(span, first, count); h.size(0) > 0) {
      if (mask.defined()) h.unflatten(0, {-1, mask.size(0)}).mul_(mask);
      dweight_.narrow(1, shape_.inputs, shape_.hidden)
          .add_(convolver_->weight_gradient(flat.slice(0, -h.size(0)), h, wh_));
    }
  }

  void add_peephole_gradient(const at::Tensor& steps, const at::Tensor& dz) const {
    kernels::Cells::with(shape_.cell.kind, [&](auto cell) {
      using Cell = decltype(cell);
      if constexpr (Cell::kHasPeepholes) {
        const std::vector<at::Tensor> tape = steps.chunk(Cell::kTapeValues, -1);
        const std::vector<at::Tensor> columns = dz.chunk(kColumns, -1);
        for (int i = 0; i < kernels::kPeepholes; ++i) {
          dpeephole_[i].add_(total(Cell::peephole_gradient(i, tape.data(), columns.data())));
        }
      }
    });
  }

  // Over steps, samples and pixels.
  at::Tensor total(const at::Tensor& steps) const {
    return steps.sum({0, 1, 2}, false, dweight_.scalar_type());
  }

  const LayerShape& shape_;
  const GateKernels& gates_;
  const Chunking chunking_;
  std::unique_ptr<Convolver> convolver_;
  at::Tensor wx_, wh_, bias_, peephole_;
  at::Tensor dweight_, dbias_, dpeephole_;
};

class Generic final : public Backend {
 public:
  Generic(ChunkedLayer layer, GateKernels gates)
      : layer_(std::move(layer)), gates_(std::move(gates)) {}

  const char* name() const override { return gates_.name; }
  Type type() const override { return layer_.type; }
  Index tape_size() const override { return layer_.shape.tape_size(); }
  std::unique_ptr<Pass> start(const Work& work, Host& host) const override {
    return std::make_unique<GenericPass>(layer_.shape, gates_, choose_chunking(layer_, work, host));
  }

 private:
  const ChunkedLayer layer_;
  const GateKernels gates_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(const LayerShape& shape, Type type, bool on_cpu,
                                            GateKernels gates) {
  const ChunkedLayer layer{shape, type, on_cpu, gates.fused};
  return std::make_shared<Generic>(layer, std::move(gates));
}

}  // namespace torchmem::convlstm::generic
