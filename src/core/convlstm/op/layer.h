// One direction of one layer on tensors, below autograd.
#pragma once

#include "core/convlstm/op/tensors.h"
#include "core/convlstm/sequence.h"

namespace torchmem::convlstm::op {

inline constexpr Leading kSeries = Leading::kSamplesAndSteps;
inline constexpr Leading kState = Leading::kSamples;
inline constexpr Leading kWhole = Leading::kNone;
inline constexpr std::array<Leading, kInputs> kLeading{kSeries, kState, kState, kWhole,
                                                       kWhole,  kWhole, kState};

// That of an input of a layer whose frames have `type`. The CPU's kernels take a wide weight.
constexpr Type input_type(int input, Type type, bool has_wide_weight) {
  const bool is_narrow =
      input == kX || input == kH || input == kMask || (input == kWeight && !has_wide_weight);
  return is_narrow ? type : state_type(type);
}

// `inputs` with the types of a layer whose frames have `type`, and with dense frames. The functions
// below need that. It is differentiable, and copies only what it must.
template <class Tensor>
Inputs<Tensor> conform(Inputs<Tensor> inputs, Type type, bool has_wide_weight) {
  for (int i = 0; i < kInputs; ++i) {
    inputs[i] = Adapter<Tensor>::with_dense_frames(
        Adapter<Tensor>::to(inputs[i], input_type(i, type, has_wide_weight)), kLeading[i]);
  }
  return inputs;
}

// That of the frames of a layer with this weight.
template <class Tensor>
Type frame_type(const Tensor& weight) {
  return Adapter<Tensor>::autocast_type(weight).value_or(Adapter<Tensor>::type(weight));
}

template <class Tensor>
InputViews views_of(const Inputs<Tensor>& inputs) {
  const auto view = [&](Input i) { return Adapter<Tensor>::view(inputs[i], kLeading[i]); };
  return {view(kX), view(kH), view(kC), {view(kWeight), view(kBias), view(kPeephole)}, view(kMask)};
}

template <class Tensor>
OutputViews views_of(const LayerResult<Tensor>& outputs) {
  return {Adapter<Tensor>::view(outputs.y, kSeries), Adapter<Tensor>::view(outputs.h, kState),
          Adapter<Tensor>::view(outputs.c, kState)};
}

// A row for each sample, from the start of a vector.
template <class Tensor>
View tape_view(const Plan& plan, const Tensor& tape) {
  View view = Adapter<Tensor>::view(tape, kWhole);
  if (view.size < plan.shape.batch * plan.kept_size() || !view.defined()) return {};
  view.samples = plan.shape.batch;
  view.size = view.sample_stride = view.step_stride = plan.kept_size();
  return view;
}

template <class Tensor>
struct ForwardResult {
  LayerResult<Tensor> outputs;
  Tensor kept;  // the tape, or a cell state for each segment; undefined if backward needs neither
};

template <class Tensor>
ForwardResult<Tensor> run_forward(const Plan& plan, const Inputs<Tensor>& inputs,
                                  typename Adapter<Tensor>::Host& host) {
  const LayerShape& shape = plan.shape;
  const Type type = plan.backend->type();
  const Sizes state = shape.with_grid({shape.batch, shape.hidden});
  ForwardResult<Tensor> result{
      {host.empty(shape.with_grid({shape.batch, shape.steps, shape.hidden}), type),
       host.empty(state, type), host.empty(state, state_type(type))},
      {}};
  if (plan.kept_size() > 0) {
    result.kept = host.new_tape(shape.batch * plan.kept_size(), state_type(type));
  }
  convlstm::run_forward(plan, views_of(inputs), views_of(result.outputs),
                        tape_view(plan, result.kept), host);
  return result;
}

// Any of `upstream` may be undefined. If one parameter's gradient is wanted, all get theirs. Other
// gradients that are not wanted come back undefined.
template <class Tensor>
Inputs<Tensor> run_backward(const Plan& plan, const Inputs<Tensor>& inputs, const Tensor& y,
                            const Tensor& kept, const LayerResult<Tensor>& upstream,
                            const Wanted& wanted, typename Adapter<Tensor>::Host& host) {
  using Torch = Adapter<Tensor>;
  const LayerResult<Tensor> dense{Torch::with_dense_frames(upstream.y, kSeries),
                                  Torch::with_dense_frames(upstream.h, kState),
                                  Torch::with_dense_frames(upstream.c, kState)};
  Inputs<Tensor> gradients;
  for (int i = 0; i < kMask; ++i) {
    if (!inputs[i].defined() || !(i < kWeight ? wanted[i] : wants_parameters(wanted))) continue;
    gradients[i] = host.empty(Torch::sizes(inputs[i]), input_type(i, plan.backend->type(), true));
  }
  convlstm::run_backward(plan, views_of(inputs), Torch::view(y, kSeries), tape_view(plan, kept),
                         views_of(dense), views_of(gradients), host);
  return gradients;
}

}  // namespace torchmem::convlstm::op
