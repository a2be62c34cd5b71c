// The time loop that both CPU algorithms share. A worker holds one group's frames in its own padded
// layout, and an algorithm supplies that layout and the arithmetic of a step.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/cpu/buffer.h"

namespace torchmem::convlstm::cpu {

// One dense (channels, grid...) frame, or one tape entry, for each sample of a span.
struct Frames {
  float* data = nullptr;  // null for an undefined view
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
  void forward(const Span& span, const View& c);
  void backward(const Span& span, const SpanGradients& gradients);

 protected:
  virtual void load(Field field, Frames from, Index samples, bool add) = 0;
  virtual void store(Field field, Frames to, Index samples) = 0;
  // Replaces H and C, given X.
  virtual void step_forward(const Step& step) = 0;
  // Replaces Dh and Dc, and sets Dx, given X and the previous H.
  virtual void step_backward(const Step& step) = 0;
};

// Pass::assign() for floats in the host's memory.
void assign_floats(const View& to, const View& from, int threads);

// A pass whose workers are `Worker`s.
template <class AlgorithmWorker>
class WorkerPass : public Pass {
 public:
  WorkerPass(const Team& team, Index group, Host& host)
      : workspace_(host), team_(team), group_(group) {}

  Partition partition() const override { return {team_.workers, group_}; }
  void forward(int worker, const Span& span, const View& c) override {
    workers_[worker]->forward(span, c);
  }
  void backward(int worker, const Span& span, const SpanGradients& gradients) override {
    workers_[worker]->backward(span, gradients);
  }
  void assign(const View& to, const View& from) override { assign_floats(to, from, team_.helpers); }

 protected:
  // Adds the workers' shares up, in order, in the first one's buffer.
  const Buffer& sum(Buffer AlgorithmWorker::* share) {
    const Buffer& total = *workers_[0].*share;
    for (std::size_t i = 1; i < workers_.size(); ++i) {
      add_to(total, *workers_[i].*share, team_.workers);
    }
    return total;
  }

  Workspace workspace_;
  std::vector<std::unique_ptr<AlgorithmWorker>> workers_;

 private:
  const Team team_;
  const Index group_;
};

}  // namespace torchmem::convlstm::cpu
