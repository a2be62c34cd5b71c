// The time loop that both CPU algorithms share. A worker holds one group's frames in its own padded
// layout, and an algorithm supplies that layout and the arithmetic of a step.
#pragma once

#include "core/convlstm/backend.h"
#include "core/convlstm/cpu/buffer.h"
#include "core/kernels/cpu_kernels.h"

namespace torchmem::convlstm::cpu {

// The kernels read and write frames in any type but float64. All else is float32.
class CpuBackend : public Backend {
 public:
  explicit CpuBackend(Type type) : type_(type) {}
  Type type() const final { return type_; }
  Type weight_type() const final { return Type::kFloat32; }

 private:
  const Type type_;
};

const kernels::Transfers& transfers(const kernels::CpuKernels& kernels, Type type);

// One dense (channels, grid...) frame, or one tape entry, for each sample of a span.
struct Frames {
  void* data = nullptr;  // null for an undefined view
  Index stride = 0;
  Type type = Type::kFloat32;

  void* at(Index sample, Index element = 0) const {
    return offset_or_null(static_cast<char*>(data), (sample * stride + element) * size_of(type));
  }
};

Frames frames(const View& view, Index step = 0);

// In backward, kC holds the h before, where that is needed and kH is masked.
enum class Field : std::uint8_t { kX, kH, kC, kDx, kDh, kDc, kMask };
inline constexpr std::size_t kFields = 7;

// Whether a pass uses kC.
inline bool needs_c(const LayerShape& shape, const Work& work) {
  return work.forward || (shape.masks_h && shape.traits().carries_output);
}

struct Step {
  Index samples;
  Frames tape;
  bool has_h;  // false when the previous h is zero, and its convolution can be skipped
  bool wants_dx = false;
  bool wants_dh = false;
  Field h_before = Field::kH;  // without the mask

  float* tape_of(Index sample) const { return static_cast<float*>(tape.at(sample)); }
};

// Whether a stored tape is so large that its start has left the cache before backward needs it.
bool outlasts_cache(const LayerShape& shape, Index tape_size);

// The time of one vector of gates, with its trips through memory, in vector multiply-adds.
inline constexpr Index kGateCost = 200;

// How threads share a layer: `workers` take whole groups, or `helpers` split each step of one.
struct Team {
  int workers = 1;
  int helpers = 1;
};

// Past this, one workspace that threads split beats one for each thread, in time and in memory.
inline constexpr Index kLargestPrivateWorkspace = Index{12} << 20;

// `workspace_bytes` is what every worker would need for itself.
Team make_team(Index batch, int threads, Index step_cost, Index workspace_bytes);

class Worker {
 public:
  explicit Worker(const LayerShape& shape) : carries_output_(shape.traits().carries_output) {}
  virtual ~Worker() = default;
  void forward(const Span& span, const View& c);
  void backward(const Span& span, const SpanGradients& gradients);

 protected:
  virtual void load(Field field, const Frames& from, Index samples, bool add) = 0;
  virtual void store(Field field, const Frames& to, Index samples) = 0;
  // Multiplies H or Dh by the mask.
  virtual void apply_mask(Field field, Index samples) = 0;
  // Replaces H and C, given X.
  virtual void step_forward(const Step& step) = 0;
  // Replaces Dh and Dc, and sets Dx, given X and the previous H.
  virtual void step_backward(const Step& step) = 0;

 private:
  const bool carries_output_;
};

// Pass::assign() in the host's memory.
void assign_frames(const View& to, const View& from, int threads);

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
  void assign(const View& to, const View& from) override { assign_frames(to, from, team_.helpers); }

 protected:
  Workspace workspace_;
  std::vector<std::unique_ptr<AlgorithmWorker>> workers_;

 private:
  const Team team_;
  const Index group_;
};

}  // namespace torchmem::convlstm::cpu
