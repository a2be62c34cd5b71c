// The time loop that both CPU algorithms share. A worker holds one group's frames in its own padded
// layout, and an algorithm supplies that layout and the arithmetic of a step.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/cpu/buffer.h"

namespace torchmem::convlstm::cpu {

// One dense (channels, grid...) frame, or one tape entry, for each sample of a span.
struct Frames {
  float* data = nullptr;  // null for an undefined tensor
  Index stride = 0;

  float* operator[](Index sample) const { return offset_or_null(data, sample * stride); }
};

enum class Field : std::uint8_t { kX, kH, kC, kDx, kDh, kDc };
inline constexpr std::size_t kFields = 6;

struct Step {
  Index samples;
  Frames tape;
  bool has_h;  // false when the previous h is zero, and its convolution can be skipped
  bool wants_dx = false;
  bool wants_dh = false;
};

// How threads share a layer: `workers` take whole groups, or `helpers` split each step of one.
struct Team {
  int workers = 1;
  int helpers = 1;
};

// `workspace_bytes` is what every worker would need for itself.
Team make_team(Index batch, int threads, Index step_cost, Index workspace_bytes);

class Worker {
 public:
  virtual ~Worker() = default;
  void forward(const Span& span, const at::Tensor& c);
  void backward(const Span& span, const SpanGradients& gradients);

 protected:
  virtual void load(Field field, Frames from, Index samples, bool add) = 0;
  virtual void store(Field field, Frames to, Index samples) = 0;
  // Replaces H and C, given X.
  virtual void step_forward(const Step& step) = 0;
  // Replaces Dh and Dc, and sets Dx, given X and the previous H.
  virtual void step_backward(const Step& step) = 0;
};

// A pass whose workers are `Worker`s.
template <class AlgorithmWorker>
class WorkerPass : public Pass {
 public:
  void forward(int worker, const Span& span, const at::Tensor& c) override {
    workers_[worker]->forward(span, c);
  }
  void backward(int worker, const Span& span, const SpanGradients& gradients) override {
    workers_[worker]->backward(span, gradients);
  }

 protected:
  // Adds the workers' shares up, in order, in the first one's buffer.
  at::Tensor sum(Buffer AlgorithmWorker::* share) {
    const at::Tensor& total = (*workers_[0].*share).tensor();
    for (std::size_t i = 1; i < workers_.size(); ++i) total.add_((*workers_[i].*share).tensor());
    return total;
  }

  std::vector<std::unique_ptr<AlgorithmWorker>> workers_;
};

}  // namespace torchmem::convlstm::cpu
