#include "core/convlstm/sequence.h"

#include "core/convlstm/groups.h"
#include "core/convlstm/view_checks.h"

namespace torchmem::convlstm {
namespace {

// All that forward allocates.
std::unique_ptr<Pass> start_forward(const Plan& plan, bool peephole, Host& host) {
  return plan.backend->start({true, false, false, peephole, plan.segment, 0}, host);
}

// All that backward allocates: the pass, and for each worker a group's worth of rows.
class BackwardWorkspace {
 public:
  BackwardWorkspace(const Plan& plan, bool peephole, bool parameter_gradients, Host& host) {
    const Type type = plan.backend->type();
    const Index state = plan.shape.state_size();
    const Index replayed = plan.store ? 0 : 1;
    dh = dense_view(nullptr, type, 0, 1, state);
    dc = dense_view(nullptr, state_type(type), 0, 1, state);
    c = dense_view(nullptr, dc.type, 0, replayed, state);
    tape = dense_view(nullptr, dc.type, 0, replayed * plan.segment, plan.backend->tape_size());

    Work work{!plan.store, true, parameter_gradients, peephole, plan.segment, 0};
    for (const View* rows : {&dh, &dc, &c, &tape}) {
      work.sample_bytes += rows->sample_stride * size_of(rows->type);
    }
    pass = plan.backend->start(work, host);
    for (View* rows : {&dh, &dc, &c, &tape}) {
      if (rows->steps == 0) continue;
      rows->samples = pass->partition().workers * pass->partition().group;
      blocks_.push_back(host.allocate(rows->type, rows->samples * rows->sample_stride));
      rows->base = blocks_.back().data;
      rows->handle = blocks_.back().handle;
    }
  }

  std::unique_ptr<Pass> pass;
  View dh, dc;
  View c, tape;  // for replaying; undefined when the tape is stored

 private:
  std::vector<Block> blocks_;
};

// What forward writes and backward reads.
class Sequence {
 public:
  Sequence(const Plan& plan, const InputViews& inputs, const View& y, const View& kept)
      : plan_(plan), shape_(plan.shape), inputs_(inputs), y_(y), kept_(kept) {
    kept_.size = kept_.step_stride = plan.store ? plan.backend->tape_size() : shape_.state_size();
    kept_.steps = plan.kept_size() / kept_.size;
  }

  void forward(Pass& pass, int worker, const Window& group, const OutputViews& outputs) const {
    const View c = samples_of(outputs.c, group);
    pass.assign(c, samples_of(inputs_.c, group));
    for (Index segment = 0; segment < plan_.segments(); ++segment) {
      if (segment > 0) pass.assign(checkpoint(group, segment), c);
      for (const Window& w : windows(group, segment)) {
        pass.forward(worker, span(w, plan_.store ? window_of(kept_, w) : View{}),
                     samples_of(outputs.c, w));
      }
    }
    for_each_length(shape_, group, [&](const Window& run) {
      pass.assign(samples_of(outputs.h, run), samples_of(y_, run).step(run.steps - 1));
    });
    zero_padding(pass, y_, group);
  }

  void backward(const BackwardWorkspace& space, int worker, const Window& group,
                const OutputViews& upstream, const InputViews& gradients) const {
    Pass& pass = *space.pass;
    const auto own = [&](const View& rows, const Window& w) {
      return rows.slice_samples(worker * pass.partition().group, w.samples);
    };
    const auto tape_of = [&](const Window& w) {
      return plan_.store ? window_of(kept_, w)
                         : own(space.tape, w).slice_steps(w.step % plan_.segment, w.steps);
    };
    pass.assign(own(space.dh, group), samples_of(upstream.h, group));
    pass.assign(own(space.dc, group), samples_of(upstream.c, group));

    for (Index segment = plan_.segments() - 1; segment >= 0; --segment) {
      const std::vector<Window> parts = windows(group, segment);
      if (!plan_.store) {
        pass.assign(own(space.c, group), checkpoint(group, segment));
        for (const Window& w : parts) {
          Span replay = span(w, tape_of(w));
          replay.y = {};
          pass.forward(worker, replay, own(space.c, w));
        }
      }
      for (auto w = parts.rbegin(); w != parts.rend(); ++w) {
        pass.backward(worker, span(*w, tape_of(*w)),
                      {window_of(upstream.y, *w), window_of(gradients.x, *w), own(space.dh, *w),
                       own(space.dc, *w), w->step > 0 || gradients.h.defined()});
      }
    }

    if (gradients.x.defined()) zero_padding(pass, gradients.x, group);
    if (gradients.h.defined()) pass.assign(samples_of(gradients.h, group), own(space.dh, group));
    if (gradients.c.defined()) pass.assign(samples_of(gradients.c, group), own(space.dc, group));
  }

 private:
  // The cell state at the start of a segment.
  View checkpoint(const Window& group, Index segment) const {
    return samples_of(segment == 0 ? inputs_.c : kept_.step(segment - 1), group);
  }

  Span span(const Window& w, const View& tape) const {
    const View h = samples_of(w.step == 0 ? inputs_.h : y_.step(w.step - 1), w);
    return {window_of(inputs_.x, w), h, window_of(y_, w), tape, samples_of(inputs_.mask, w)};
  }

  std::vector<Window> windows(const Window& group, Index segment) const {
    return running_windows(shape_, group, segment * plan_.segment, (segment + 1) * plan_.segment);
  }

  void zero_padding(Pass& pass, const View& series, const Window& group) const {
    for_each_length(shape_, group, [&](const Window& run) {
      if (run.steps == shape_.steps) return;
      pass.assign(samples_of(series, run).slice_steps(run.steps, shape_.steps - run.steps), {});
    });
  }

  const Plan& plan_;
  const LayerShape& shape_;
  const InputViews& inputs_;
  const View y_;
  View kept_;  // a frame for each step of the tape, or for each checkpoint
};

}  // namespace

void run_forward(const Plan& plan, const InputViews& inputs, const OutputViews& outputs,
                 const View& kept, Host& host) {
  check_forward(plan, inputs, outputs, kept);
  const Sequence sequence(plan, inputs, outputs.y, kept);
  const auto pass = start_forward(plan, inputs.parameters.peephole.defined(), host);
  pass->prepare(inputs.parameters, {});
  for_each_group(
      plan.shape.batch, pass->partition(), Deal::kWhenFree,
      [&](int worker, const Window& group) { sequence.forward(*pass, worker, group, outputs); });
  pass->finish();
}

void run_backward(const Plan& plan, const InputViews& inputs, const View& y, const View& kept,
                  const OutputViews& upstream, const InputViews& gradients, Host& host) {
  check_backward(plan, inputs, y, kept, upstream, gradients);
  const Sequence sequence(plan, inputs, y, kept);
  const BackwardWorkspace space(plan, inputs.parameters.peephole.defined(),
                                gradients.parameters.weight.defined(), host);
  space.pass->prepare(inputs.parameters, gradients.parameters);
  for_each_group(plan.shape.batch, space.pass->partition(), Deal::kFixed,
                 [&](int worker, const Window& group) {
                   sequence.backward(space, worker, group, upstream, gradients);
                 });
  space.pass->finish();
}

void rehearse_forward(const Plan& plan, bool peephole, Host& host) {
  start_forward(plan, peephole, host);
}

void rehearse_backward(const Plan& plan, bool peephole, bool parameter_gradients, Host& host) {
  const BackwardWorkspace space(plan, peephole, parameter_gradients, host);
}

}  // namespace torchmem::convlstm
