#include "core/convlstm/cpu/worker.h"

#include <cstring>

#include "core/convlstm/cpu/parallel.h"

namespace torchmem::convlstm::cpu {
namespace {

// Splitting a step takes several fork-joins; below this many vector operations they cost more
// than they save.
constexpr Index kCostPerHelper = 40'000;

}  // namespace

const kernels::Transfers& transfers(const kernels::CpuKernels& kernels, Type type) {
  using kernels::Format;
  const Format format = type == Type::kFloat32
                            ? Format::kFloat32
                            : (type == Type::kFloat16 ? Format::kFloat16 : Format::kBFloat16);
  return kernels.transfers[static_cast<std::size_t>(format)];
}

Frames frames(const View& view, Index step) {
  if (!view.defined()) return {};
  const Frames all{view.base, view.sample_stride, view.type};
  return {all.at(0, view.offset + step * view.step_stride), all.stride, all.type};
}

bool outlasts_cache(const LayerShape& shape, Index tape_size) {
  constexpr Index kCachedFloats = Index{4} << 20;
  return shape.batch * shape.steps * tape_size > kCachedFloats;
}

Team make_team(Index batch, int threads, Index step_cost, Index workspace_bytes) {
  const auto helpers = std::clamp<Index>(batch * step_cost / kCostPerHelper, 1, threads);
  const auto workers = std::min<Index>(batch, threads);
  // Helpers wait for each other, so they win only when whole samples leave threads well short of
  // work.
  const bool uneven = 4 * batch < 3 * ceil_div(batch, workers) * helpers;
  if (uneven || workspace_bytes > kLargestPrivateWorkspace) return {1, static_cast<int>(helpers)};
  return {static_cast<int>(workers), 1};
}

void assign_frames(const View& to, const View& from, int threads) {
  const Index bytes = to.size * size_of(to.type);
  for_each(threads_for(to.samples * to.steps * to.size, threads), to.samples, to.steps,
           [&](Index sample, Index step) {
             if (from.defined()) {
               std::memcpy(frames(to, step).at(sample), frames(from, step).at(sample), bytes);
             } else {
               std::memset(frames(to, step).at(sample), 0, bytes);
             }
           });
}

void Worker::forward(const Span& span, const View& c) {
  const Index samples = span.x.samples;
  const bool has_h = span.h_before.defined();
  if (has_h) load(Field::kH, frames(span.h_before), samples, false);
  load(Field::kC, frames(c), samples, false);
  if (span.mask.defined()) load(Field::kMask, frames(span.mask), samples, false);
  for (Index t = 0; t < span.x.steps; ++t) {
    if (span.mask.defined() && (has_h || t > 0)) apply_mask(Field::kH, samples);
    load(Field::kX, frames(span.x, t), samples, false);
    step_forward({samples, frames(span.tape, t), has_h || t > 0});
    if (span.y.defined()) store(Field::kH, frames(span.y, t), samples);
  }
  store(Field::kC, frames(c), samples);
}

void Worker::backward(const Span& span, const SpanGradients& gradients) {
  const Index samples = span.x.samples;
  load(Field::kDh, frames(gradients.dh), samples, false);
  load(Field::kDc, frames(gradients.dc), samples, false);
  const bool masks = span.mask.defined();
  if (masks) load(Field::kMask, frames(span.mask), samples, false);
  const Field unmasked = masks && carries_output_ ? Field::kC : Field::kH;
  for (Index t = span.x.steps - 1; t >= 0; --t) {
    const Frames h = frames(span.h_before_step(t));
    const Step step{samples,
                    frames(span.tape, t),
                    t > 0 || span.h_before.defined(),
                    gradients.dx.defined(),
                    t > 0 || gradients.wants_dh,
                    unmasked};
    load(Field::kX, frames(span.x, t), samples, false);
    if (step.has_h) {
      load(Field::kH, h, samples, false);
      if (unmasked != Field::kH) load(unmasked, h, samples, false);
      if (masks) apply_mask(Field::kH, samples);
    }
    if (gradients.dy.defined()) load(Field::kDh, frames(gradients.dy, t), samples, true);
    step_backward(step);
    if (masks && step.wants_dh) apply_mask(Field::kDh, samples);
    if (step.wants_dx) store(Field::kDx, frames(gradients.dx, t), samples);
  }
  if (gradients.wants_dh) store(Field::kDh, frames(gradients.dh), samples);
  store(Field::kDc, frames(gradients.dc), samples);
}

}  // namespace torchmem::convlstm::cpu
