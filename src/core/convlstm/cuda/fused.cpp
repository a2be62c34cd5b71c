// A step is one launch, forward or backward. Backward leaves a chunk of steps' dz in a workspace,
// from which one launch makes the gradient of x, and one those of the weight and the bias. A pass
// gathers its launches, and hands them to the card when it finishes.
#include "core/convlstm/cuda/fused.h"

#include <stdexcept>
#include <utility>

#include "core/convlstm/cuda/workspace.h"
#include "core/kernels/cuda/copy.h"

namespace torchmem::convlstm::cuda {
namespace {

using kernels::kColumns;

gpu::Frames frames(const View& view) {
  if (!view.defined()) return {};
  const Index width = size_of(view.type);
  return {static_cast<char*>(view.base) + view.offset * width, view.sample_stride * width,
          view.step_stride * width};
}

class FusedPass final : public Pass {
 public:
  FusedPass(const LayerShape& shape, const Program& program, const Work& work, Host& host,
            RoutineTimes* times)
      : shape_(shape),
        program_(program),
        tilings_(program.tilings),
        times_(times),
        division_(work.backward ? divide(shape, tilings_, work, host)
                                : Division{shape.batch, 0, 1}) {
    const auto packed = [&](const gpu::Product& p) {
      const std::string layout(reinterpret_cast<const char*>(&p), sizeof(p));
      return host.prepared_weight(layout, Type::kFloat32, packed_words(p));
    };
    const auto workspace = [&](Index steps, Index size) {
      View view = dense_view(nullptr, tilings_.type(), division_.group, steps, size);
      view.base = blocks_.emplace_back(host.allocate(view.type, view.samples * steps * size)).data;
      return view;
    };
    if (shape.masks_h)
      masked_h_ = workspace(std::max<Index>(division_.steps, 1), shape.state_size());
    if (work.forward) forward_weight_ = packed(tilings_.forward);
    if (!work.backward) return;
    backward_weight_ = packed(tilings_.backward);
    input_weight_ = packed(tilings_.input);
    dz_ = workspace(division_.steps, kColumns * shape.state_size());
    if (division_.splits > 1) {
      split_sums_ = host.allocate(Type::kFloat32, division_.splits * split_floats(shape));
    }
  }

  Partition partition() const override { return {1, division_.group}; }

  void prepare(const ParameterViews& parameters, const ParameterViews& gradients) override {
    if (parameters.peephole.defined() && tilings_.forward.has_peepholes == 0) {
      throw std::logic_error("The kernels were compiled for a layer without peepholes.");
    }
    weight_ = frames(parameters.weight).data;
    bias_ = parameters.bias.frame();
    peephole_ = parameters.peephole.frame();
    totals_ = {gradients.weight.frame(), gradients.bias.frame(), gradients.peephole.frame()};
  }

  void forward(int /*worker*/, const Span& span, const View& c) override {
    const gpu::Word* weight = packed(*forward_weight_, kPackForward, tilings_.forward);
    View h = span.h_before;
    for (Index t = 0; t < span.x.steps; ++t) {
      const View next = span.y.defined() ? span.y.step(t) : replayed_h(t);
      launch(kStepForward, span.x.samples * tilings_.forward.frame_blocks(),
             gpu::ForwardArguments{weight, bias_, peephole_, frames(span.x.step(t)),
                                   frames(masked(span, h, 0)), frames(c), frames(next),
                                   frames(span.tape.step(t)), shape_.cell});
      h = next;
    }
  }

  void backward(int /*worker*/, const Span& span, const SpanGradients& gradients) override {
    const gpu::Word* weight = packed(*backward_weight_, kPackBackward, tilings_.backward);
    const auto step = [&](const View& dz_after, const View& dy, const View& tape, const View& dz,
                          const View& h_before) {
      launch(kStepBackward, span.x.samples * tilings_.backward.frame_blocks(),
             gpu::BackwardArguments{weight, peephole_, frames(dz_after), frames(gradients.dh),
                                    frames(dy), frames(tape), frames(gradients.dc), frames(dz),
                                    frames(h_before), frames(span.mask), shape_.cell});
    };
    View dz_after;
    for (Index end = span.x.steps; end > 0; end -= division_.steps) {
      const Index count = std::min(division_.steps, end);
      const Index first = end - count;
      // A launch cannot write the dz that it convolves.
      if (count == 1 && dz_after.defined()) step(std::exchange(dz_after, {}), {}, {}, {}, {});
      for (Index t = count - 1; t >= 0; --t) {
        step(dz_after, gradients.dy.step(first + t), span.tape.step(first + t), dz_.step(t),
             span.h_before_step(first + t));
        dz_after = dz_.step(t);
      }
      if (gradients.dx.defined()) write_input_gradient(gradients.dx.slice_steps(first, count));
      if (totals_.weight != nullptr) add_parameter_gradients(span, first, count);
    }
    if (gradients.wants_dh) step(dz_after, {}, {}, {}, {});
  }

  void assign(const View& to, const View& from) override { copy(to, from, {}); }

  void finish() override {
    if (division_.splits > 1) {
      launch(
          kAddSplits, ceil_div(split_floats(shape_), gpu::kPlainThreads),
          gpu::TotalArguments{static_cast<const float*>(split_sums_.data), totals_,
                              static_cast<int>(shape_.weight_size()),
                              static_cast<int>(shape_.hidden), static_cast<int>(division_.splits)});
    }
    program_.device->run(std::move(launches_));
  }

 private:
  template <class Arguments>
  void launch(Routine routine, Index blocks, const Arguments& arguments) {
    const Kernel& kernel = program_.kernels.at(routine);
    if (times_ == nullptr) {
      launches_.push_back(kernel.with(blocks, arguments));
    } else {
      times_->at(routine) += program_.device->seconds([&] { kernel.launch(blocks, arguments); });
    }
  }

  void copy(const View& to, const View& from, const View& mask) {
    launch(to.type == Type::kFloat32 ? kCopyStates : kCopyValues,
           to.samples * to.steps * ceil_div(to.size, gpu::kCopyBlock),
           gpu::CopyArguments{frames(to), frames(from), frames(mask), static_cast<int>(to.steps),
                              static_cast<int>(to.size)});
  }

  // Some steps of h as the convolution reads them. Under a mask they are a copy, from step `place`
  // of the workspace on.
  View masked(const Span& span, const View& h, Index place) {
    if (!span.mask.defined() || !h.defined()) return h;
    const View product = masked_h_.slice_samples(0, h.samples).slice_steps(place, h.steps);
    copy(product, h, span.mask);
    return product;
  }

  const gpu::Word* packed(PreparedWeight& weight, Routine routine, const gpu::Product& p) const {
    auto* words = static_cast<gpu::Word*>(weight.block.data);
    if (!weight.filled) {
      // At once, as the layout may outlive a pass that never finishes.
      program_.kernels.at(routine).launch(ceil_div(packed_words(p), gpu::kPlainThreads),
                                          gpu::PackArguments{weight_, words});
      weight.filled = true;
    }
    return words;
  }

  // A replay keeps no y. Its h alternates between two places in dz, which is idle until it ends.
  View replayed_h(Index step) const {
    View h = dz_.step(0);
    h.offset += step % 2 * shape_.state_size();
    return h;
  }

  void write_input_gradient(const View& dx) {
    const gpu::Word* weight = packed(*input_weight_, kPackInput, tilings_.input);
    launch(
        kInputGradient, dx.samples * dx.steps * tilings_.input.frame_blocks(),
        gpu::InputGradientArguments{weight, frames(dz_), frames(dx), static_cast<int>(dx.steps)});
  }

  void add_parameter_gradients(const Span& span, Index first, Index count) {
    gpu::Sums sums = totals_;
    if (division_.splits > 1) {
      sums.weight = static_cast<float*>(split_sums_.data);
      float* const bias = sums.weight + shape_.weight_size();
      if (sums.bias != nullptr) sums.bias = bias;
      if (sums.peephole != nullptr) sums.peephole = bias + kColumns * shape_.hidden;
    }
    const gpu::GradientArguments arguments{
        sums,
        split_floats(shape_),
        frames(dz_),
        frames(span.x.step(first)),
        frames(span.tape.step(first)),
        frames(masked(span, span.h_before_step(first), 0)),
        frames(count > 1 ? masked(span, span.y.slice_steps(first, count - 1), 1) : View{}),
        static_cast<int>(span.x.samples),
        static_cast<int>(count),
        static_cast<int>(division_.splits),
        std::exchange(has_sums_, true) ? 1 : 0};
    launch(kWeightGradient, division_.splits * tilings_.weight.split_blocks(), arguments);
    if (sums.peephole != nullptr) {
      launch(kPeepholeGradients, division_.splits * shape_.hidden, arguments);
    }
  }

  const LayerShape& shape_;
  const Program& program_;
  const Tilings& tilings_;
  RoutineTimes* const times_;
  const Division division_;
  std::shared_ptr<PreparedWeight> forward_weight_, backward_weight_, input_weight_;
  std::vector<Block> blocks_;
  std::vector<torchmem::cuda::Launch> launches_;
  Block split_sums_;
  View dz_, masked_h_;
  const void* weight_ = nullptr;
  const float* bias_ = nullptr;
  const float* peephole_ = nullptr;
  gpu::Sums totals_{};
  bool has_sums_ = false;
};

class Fused final : public Backend {
 public:
  Fused(LayerShape shape, std::shared_ptr<const Program> program, RoutineTimes* times)
      : shape_(std::move(shape)), program_(std::move(program)), times_(times) {}

  const char* name() const override { return "fused"; }
  Type type() const override { return program_->tilings.type(); }
  Index tape_size() const override { return shape_.tape_size(); }
  std::unique_ptr<Pass> start(const Work& work, Host& host) const override {
    return std::make_unique<FusedPass>(shape_, *program_, work, host, times_);
  }

 private:
  const LayerShape shape_;
  const std::shared_ptr<const Program> program_;
  RoutineTimes* const times_;
};

}  // namespace

std::shared_ptr<const Backend> make_fused(const LayerShape& shape,
                                          std::shared_ptr<const Program> program,
                                          RoutineTimes* times) {
  return std::make_shared<Fused>(shape, std::move(program), times);
}

}  // namespace torchmem::convlstm::cuda
