// How a forecaster turns a window of frames into the frames that follow. The trainer and the module
// of as_nn_module() both run this, each around its own layers.
#pragma once

#include "core/convlstm/op/folding.h"
#include "core/fit/loss.h"
#include "core/fit/tensors.h"
#include "core/function_ref.h"

namespace torchmem::fit {

template <class Tensor>
struct Rollout {
  Loss loss = Loss::kMse;
  Index levels = 1;       // the number of quantiles; one for a point forecast
  Index median = 0;       // the level that is fed back
  Index patch = 1;        // the side of the squares of pixels that are folded into channels
  bool residual = false;  // whether the head puts out the change from the last frame
  bool carries = false;   // whether a lead is one more step, or a new window from a zero state
  bool pooled = false;    // whether the head's output is averaged over the grid, to one of 1 x 1
  // A forecast becomes the next input as `gain` times it, plus `offset`. Both are (channel, 1, 1),
  // or undefined where later inputs are missing instead.
  Tensor gain = {}, offset = {};
  Tensor unseen = {};  // (channel, height, width), NaN where inputs are always missing, if anywhere
  // Where this is defined, the head corrects a baseline, which is the window's last frame times
  // this: (lead, channel, height or 1, width or 1). A fit that does not carry has only one lead.
  Tensor damping = {};
  Tensor trust = {};  // (lead): the share of the head's output that is used; undefined for all
};

// Runs the stack over some steps, and gives what the head makes of its last h. The stack goes on
// from the state of the last call if `continues`, and else from zeros.
template <class Tensor>
using ReadSteps = FunctionRef<Tensor(const Tensor& steps, bool continues)>;

template <class Tensor>
Tensor zero_missing(const Tensor& values) {
  return values.masked_fill(values.isnan(), 0);
}

// The inverse of the op's fold() for one step, as (sample, level, channel, height, width).
template <class Tensor>
Tensor unfold(const Tensor& folded, Index patch, Index levels, Index height, Index width) {
  const Index rows = folded.size(2);
  const Index columns = folded.size(3);
  return folded.reshape({-1, patch, patch, rows, columns})
      .permute({0, 3, 1, 4, 2})
      .reshape({folded.size(0), levels, -1, rows * patch, columns * patch})
      .narrow(3, 0, height)
      .narrow(4, 0, width);
}

// What the stack reads for `frames`, which start at step `first` of what is known.
template <class Tensor>
Tensor stack_input(const Tensor& frames, const std::vector<Tensor>& known, Index first,
                   Index patch) {
  std::vector<Tensor> parts{convlstm::op::fold(frames, {patch, patch})};
  for (const Tensor& all : known) {
    const Tensor part = zero_missing(all.narrow(1, first, frames.size(1)));
    const bool is_uniform = part.size(3) == 1 && part.size(4) == 1;
    parts.push_back(is_uniform ? part.expand({-1, -1, -1, parts[0].size(3), parts[0].size(4)})
                               : convlstm::op::fold(part, {patch, patch}));
  }
  return parts.size() == 1 ? parts[0] : Adapter<Tensor>::cat(parts, 2);
}

// Each other level lies a positive step further from the median, so that no two cross.
template <class Tensor>
Tensor ordered_levels(const Tensor& raw, const Tensor& centre, Index median) {
  const auto step = [&](Index level) { return Adapter<Tensor>::softplus(raw.select(1, level)); };
  std::vector<Tensor> levels(raw.size(1));
  levels[median] = centre;
  for (Index i = median + 1; i < raw.size(1); ++i) levels[i] = levels[i - 1] + step(i);
  for (Index i = median - 1; i >= 0; --i) levels[i] = levels[i + 1] - step(i);
  return Adapter<Tensor>::stack(levels, 1);
}

// The next input frame. `truth` replaces the forecast where it is defined and not NaN.
template <class Tensor>
Tensor feed_back(const Rollout<Tensor>& how, Tensor forecast, const Tensor& truth) {
  if (how.loss == Loss::kCrossEntropy) forecast = forecast.sigmoid();
  if (truth.defined()) forecast = Adapter<Tensor>::where(truth.isnan(), forecast, truth);
  const Tensor frame = forecast * how.gain + how.offset;
  return how.unseen.defined() ? frame.masked_fill(how.unseen.isnan(), 0) : frame;
}

// From scaled inputs, in which NaN counts as the centre, to (sample, lead, level, channel, height,
// width). With a window of W steps, each of `known` has W + horizon - 1, or is zero from its end
// on. A grid of 1 x 1 there stands for every cell. `truth` is (sample, lead, channel, height,
// width), or undefined.
template <class Tensor>
Tensor roll_out(const Rollout<Tensor>& how, ReadSteps<Tensor> read, const Tensor& x,
                std::vector<Tensor> known, Index horizon, const Tensor& truth = {}) {
  const Index window = x.size(1);
  for (Tensor& each : known) {
    const Index lacking = window + horizon - 1 - each.size(1);
    if (lacking > 0) each = Adapter<Tensor>::pad(each, {0, 0, 0, 0, 0, 0, 0, lacking});
  }
  Tensor frames = zero_missing(x);
  const Tensor observed = frames.select(1, -1);
  Tensor baseline;
  std::vector<Tensor> leads;
  for (Index lead = 0;; ++lead) {
    const Tensor input = stack_input(frames, known, window + lead - frames.size(1), how.patch);
    const Tensor head = read(input, how.carries && lead > 0);
    const Tensor raw = how.pooled ? unfold(Adapter<Tensor>::grid_mean(head), 1, how.levels, 1, 1)
                                  : unfold(head, how.patch, how.levels, x.size(3), x.size(4));
    const Tensor last = frames.select(1, -1);
    if (how.damping.defined()) {
      // Past the leads that it knows, the baseline fades as it does in the first.
      baseline = lead < how.damping.size(0)
                     ? observed * how.damping.select(0, lead)
                     : (how.carries ? baseline : last) * how.damping.select(0, 0);
    } else if (how.residual) {
      baseline = last;
    }
    const auto correct = [&](const Tensor& by) { return baseline.defined() ? baseline + by : by; };
    Tensor change = raw.select(1, how.median);
    if (how.loss == Loss::kCategorical) change = change.log_softmax(1);
    const Tensor forecast = correct(
        how.trust.defined() ? change * how.trust.select(0, std::min(lead, how.trust.size(0) - 1))
                            : change);
    // A state that is carried has been trained on the whole correction.
    const Tensor fed = how.carries && how.trust.defined() ? correct(change) : forecast;
    leads.push_back(ordered_levels(raw, forecast, how.median));
    if (lead + 1 == horizon) return Adapter<Tensor>::stack(leads, 1);

    const Tensor next = how.gain.defined()
                            ? feed_back(how, fed, truth.defined() ? truth.select(1, lead) : truth)
                            : last.new_zeros(Adapter<Tensor>::sizes(last));
    frames = how.carries || window == 1
                 ? next.unsqueeze(1)
                 : Adapter<Tensor>::cat({frames.narrow(1, 1, window - 1), next.unsqueeze(1)}, 1);
  }
}

}  // namespace torchmem::fit
