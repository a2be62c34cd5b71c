#include "core/convlstm/sequence.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include "core/convlstm/cpu/parallel.h"
#include "core/memory/pages.h"

namespace torchmem::convlstm {
namespace {

// Samples [sample, sample + samples) over steps [step, step + steps).
struct Window {
  Index sample, samples, step, steps;
};

// Keeps autograd and autocast out of the tensor operations of the current thread.
struct PlainTensorOps {
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
};

// `tensor`, copied only if it is not dense from dimension `first` on.
at::Tensor dense_from(const at::Tensor& tensor, Index first) {
  if (!tensor.defined()) return tensor;
  Index expected = 1;
  for (Index dim = tensor.dim() - 1; dim >= first; --dim) {
    if (tensor.size(dim) > 1 && tensor.stride(dim) != expected) return tensor.contiguous();
    expected *= tensor.size(dim);
  }
  return tensor;
}

at::Tensor samples_of(const at::Tensor& tensor, const Window& w) {
  return tensor.defined() ? tensor.narrow(0, w.sample, w.samples) : tensor;
}

at::Tensor window_of(const at::Tensor& tensor, const Window& w) {
  return tensor.defined() ? samples_of(tensor, w).narrow(1, w.step, w.steps) : tensor;
}

void copy_or_zero(const at::Tensor& to, const at::Tensor& from) {
  from.defined() ? to.copy_(from) : to.zero_();
}

class Sequence {
 public:
  Sequence(const Plan& plan, const LayerInputs& inputs)
      : plan_(plan),
        shape_(plan.shape),
        partition_(plan.backend->partition()),
        device_guard_(inputs.x.device()),
        x_(dense_from(inputs.x, 2)),
        h0_(dense_from(inputs.h, 1)),
        c0_(inputs.c),
        parameters_(inputs.parameters),
        state_options_(x_.options().dtype(state_dtype(x_.scalar_type()))) {}

  ForwardResult forward() {
    y_ = memory::large_empty(shape_.with_grid({shape_.batch, shape_.steps, shape_.hidden}),
                             x_.options());
    const at::Tensor h = at::empty(state_sizes(shape_.batch), x_.options());
    const at::Tensor c = at::empty(state_sizes(shape_.batch), state_options_);
    if (plan_.store) {
      kept_ = new_tape(shape_.batch, shape_.steps);
    } else if (segments() > 1) {
      kept_ = at::empty(shape_.with_grid({shape_.batch, segments() - 1, shape_.hidden}),
                        state_options_);
    }
    const auto pass = plan_.backend->start(parameters_, {true, false, false});

    for_each_group([&](int worker, const Window& group) {
      copy_or_zero(samples_of(c, group), samples_of(c0_, group));
      for (Index segment = 0; segment < segments(); ++segment) {
        if (segment > 0) checkpoint(group, segment).copy_(samples_of(c, group));
        for (const Window& w : windows(group, segment)) {
          pass->forward(worker, span(w, plan_.store ? window_of(kept_, w) : at::Tensor()),
                        samples_of(c, w));
        }
      }
      for_each_length(group, [&](const Window& run) {
        samples_of(h, run).copy_(samples_of(y_, run).select(1, run.steps - 1));
        zero_padding(y_, run);
      });
    });
    return {{y_, h, c}, kept_};
  }

  LayerInputs backward(const at::Tensor& y, const at::Tensor& kept, const LayerOutputs& upstream,
                       const WantedGradients& wanted) {
    y_ = y;
    kept_ = kept;
    const at::Tensor dy = dense_from(upstream.y, 2);
    LayerInputs result;
    if (wanted.x) result.x = memory::large_empty(x_.sizes(), x_.options());
    if (wanted.h) result.h = at::empty(state_sizes(shape_.batch), x_.options());
    if (wanted.c) result.c = at::empty(state_sizes(shape_.batch), state_options_);

    // Each worker has `group` rows of these.
    const Index rows = partition_.workers * partition_.group;
    const at::Tensor dh = at::empty(state_sizes(rows), x_.options());
    const at::Tensor dc = at::empty(state_sizes(rows), state_options_);
    const at::Tensor c = plan_.store ? at::Tensor() : at::empty(state_sizes(rows), state_options_);
    const at::Tensor tape = plan_.store ? at::Tensor() : new_tape(rows, plan_.segment);
    const auto pass = plan_.backend->start(parameters_, {!plan_.store, true, wanted.parameters});

    for_each_group([&](int worker, const Window& group) {
      const auto own = [&](const Window& w) {
        return Window{worker * partition_.group, w.samples, w.step % plan_.segment, w.steps};
      };
      const auto tape_of = [&](const Window& w) {
        return plan_.store ? window_of(kept_, w) : window_of(tape, own(w));
      };
      copy_or_zero(samples_of(dh, own(group)), samples_of(upstream.h, group));
      copy_or_zero(samples_of(dc, own(group)), samples_of(upstream.c, group));

      for (Index segment = segments() - 1; segment >= 0; --segment) {
        const std::vector<Window> parts = windows(group, segment);
        if (!plan_.store) {
          copy_or_zero(samples_of(c, own(group)), checkpoint(group, segment));
          for (const Window& w : parts) {
            Span replay = span(w, tape_of(w));
            replay.y.reset();
            pass->forward(worker, replay, samples_of(c, own(w)));
          }
        }
        for (auto w = parts.rbegin(); w != parts.rend(); ++w) {
          pass->backward(worker, span(*w, tape_of(*w)),
                         {window_of(dy, *w), window_of(result.x, *w), samples_of(dh, own(*w)),
                          samples_of(dc, own(*w)), w->step > 0 || wanted.h});
        }
      }

      if (wanted.x) for_each_length(group, [&](const Window& run) { zero_padding(result.x, run); });
      if (wanted.h) samples_of(result.h, group).copy_(samples_of(dh, own(group)));
      if (wanted.c) samples_of(result.c, group).copy_(samples_of(dc, own(group)));
    });
    if (wanted.parameters) result.parameters = pass->parameter_gradients();
    return result;
  }

 private:
  Index segments() const { return ceil_div(shape_.steps, plan_.segment); }

  Index length(Index sample) const {
    return plan_.lengths.empty() ? shape_.steps : plan_.lengths[sample];
  }

  std::vector<Index> state_sizes(Index samples) const {
    return shape_.with_grid({samples, shape_.hidden});
  }

  at::Tensor new_tape(Index samples, Index steps) const {
    return memory::large_empty({samples, steps, partition_.tape_size}, state_options_);
  }

  // The cell state at the start of a segment.
  at::Tensor checkpoint(const Window& group, Index segment) const {
    return segment == 0 ? samples_of(c0_, group) : samples_of(kept_, group).select(1, segment - 1);
  }

  Span span(const Window& w, const at::Tensor& tape) const {
    const at::Tensor h = w.step == 0 ? samples_of(h0_, w) : samples_of(y_, w).select(1, w.step - 1);
    return {window_of(x_, w), h, window_of(y_, w), tape};
  }

  // One segment of a group, cut wherever a sample ends. Samples that have ended are left out.
  std::vector<Window> windows(const Window& group, Index segment) const {
    std::vector<Window> found;
    Index step = segment * plan_.segment;
    const Index end = step + plan_.segment;
    for (Index samples = group.samples; samples > 0; --samples) {
      const Index until = std::min(end, length(group.sample + samples - 1));
      if (until <= step) continue;
      found.push_back({group.sample, samples, step, until - step});
      step = until;
    }
    return found;
  }

  // Visits the runs of a group's samples that have the same length.
  template <class Visit>
  void for_each_length(const Window& group, const Visit& visit) const {
    const Index end = group.sample + group.samples;
    for (Index first = group.sample, next = first; first < end; first = next) {
      while (next < end && length(next) == length(first)) ++next;
      visit(Window{first, next - first, 0, length(first)});
    }
  }

  void zero_padding(const at::Tensor& series, const Window& run) const {
    if (run.steps == shape_.steps) return;
    window_of(series, {run.sample, run.samples, run.steps, shape_.steps - run.steps}).zero_();
  }

  // Deals the groups out in turn. The deal depends on the plan alone, so sums have a fixed order.
  template <class Visit>
  void for_each_group(const Visit& visit) const {
    const Index workers = partition_.workers;
    const Index groups =
        std::min(shape_.batch, round_up(ceil_div(shape_.batch, partition_.group), workers));
    cpu::run_on_threads(partition_.workers, [&](int worker) {
      const PlainTensorOps guard;
      // The first `larger` groups hold one sample more than the rest.
      const Index size = shape_.batch / groups;
      const Index larger = shape_.batch % groups;
      for (Index i = worker; i < groups; i += workers) {
        visit(worker, Window{i * size + std::min(i, larger), size + (i < larger ? 1 : 0), 0, 0});
      }
    });
  }

  const Plan& plan_;
  const LayerShape& shape_;
  const Partition partition_;
  const PlainTensorOps plain_ops_;
  const c10::DeviceGuard device_guard_;
  const at::Tensor x_, h0_, c0_;
  const Parameters parameters_;
  const at::TensorOptions state_options_;
  at::Tensor y_, kept_;
};

}  // namespace

Footprint footprint(const Plan& plan) {
  const LayerShape& shape = plan.shape;
  const Partition partition = plan.backend->partition();
  const Index state = shape.hidden * shape.pixels();
  const Index kept = plan.store ? shape.steps * partition.tape_size
                                : (ceil_div(shape.steps, plan.segment) - 1) * state;
  const Index row = 2 * state + (plan.store ? 0 : state + plan.segment * partition.tape_size);
  return {shape.batch * kept, plan.backend->workspace({true, false, false}),
          partition.workers * partition.group * row +
              plan.backend->workspace({!plan.store, true, true})};
}

ForwardResult run_forward(const Plan& plan, const LayerInputs& inputs) {
  return Sequence(plan, inputs).forward();
}

LayerInputs run_backward(const Plan& plan, const LayerInputs& inputs, const at::Tensor& y,
                         const at::Tensor& kept, const LayerOutputs& upstream,
                         const WantedGradients& wanted) {
  return Sequence(plan, inputs).backward(y, kept, upstream, wanted);
}

}  // namespace torchmem::convlstm
