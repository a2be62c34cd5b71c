// What a device must provide to run a layer: forward and backward over a span of steps.
//
// A backend knows nothing of autograd, memory modes or checkpoints; sequence.h builds those on it.
#pragma once

#include "core/convlstm/host.h"

namespace torchmem::convlstm {

// A layer's parameters, or their gradients. Each is one frame.
struct ParameterViews {
  View weight;    // (4 hidden, inputs + hidden, kernel...), in the order of the cell's columns
  View bias;      // (4 hidden), or undefined
  View peephole;  // (3, hidden), or undefined
};

// Consecutive steps of consecutive samples.
struct Span {
  View x;         // frames of (inputs, grid...)
  View h_before;  // one step of (hidden, grid...), or undefined for zeros
  View y;         // frames of (hidden, grid...); forward may be given none
  View tape;      // frames of Backend::tape_size(); forward may be given none
  View mask;      // like h_before, if LayerShape::masks_h

  View h_before_step(Index step) const { return step > 0 ? y.step(step - 1) : h_before; }
};

struct SpanGradients {
  View dy;        // like y, or undefined for zeros
  View dx;        // like x, or undefined when not wanted; written
  View dh;        // of the state after the span, replaced by that of the state before it
  View dc;        // likewise
  bool wants_dh;  // false when nothing uses dh afterwards
};

// What a pass will be asked for, so that it prepares no more than that.
struct Work {
  bool forward = false;
  bool backward = false;
  bool parameter_gradients = false;
  bool peephole = false;
  Index longest_span = 0;  // in steps
  Index sample_bytes = 0;  // what the caller allocates for each sample of a group
};

// How a pass wants the batch divided.
struct Partition {
  int workers = 1;  // threads that each take whole groups
  Index group = 1;  // the most samples in a span
};

// The workspaces for one trip through the sequence. Different workers may run at the same time.
class Pass {
 public:
  virtual ~Pass() = default;
  virtual Partition partition() const = 0;
  // Comes first. The views must last until finish(), which leaves the sums in `gradients`.
  virtual void prepare(const ParameterViews& parameters, const ParameterViews& gradients) = 0;
  // Writes the span's y and tape, and advances `c`, a state, in place.
  virtual void forward(int worker, const Span& span, const View& c) = 0;
  // Reads the span's y and tape, and adds to the worker's share of the parameters' gradients.
  virtual void backward(int worker, const Span& span, const SpanGradients& gradients) = 0;
  // Copies `from`, or zeros if that is undefined. Any worker may call it.
  virtual void assign(const View& to, const View& from) = 0;
  virtual void finish() = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual const char* name() const = 0;
  // The type of x, h and y.
  virtual Type type() const = 0;
  virtual Type weight_type() const { return type(); }
  // Elements of the state type, for one step of one sample.
  virtual Index tape_size() const = 0;
  // Allocates the pass's workspaces, and touches none of them, so that a dry run can call it too.
  // The pass refers to this backend, which must outlive it.
  virtual std::unique_ptr<Pass> start(const Work& work, Host& host) const = 0;
};

}  // namespace torchmem::convlstm
