// What a device must provide to run a layer: forward and backward over a span of steps.
//
// A backend knows nothing of autograd, memory modes or checkpoints; sequence.h builds those on it.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "core/convlstm/shape.h"

namespace torchmem::convlstm {

struct Parameters {
  at::Tensor weight;    // (4 hidden, inputs + hidden, kernel...), gates in the order i, f, o, g
  at::Tensor bias;      // (4 hidden), or undefined
  at::Tensor peephole;  // (3, hidden), for gates i, f and o, or undefined
};

// Consecutive steps of consecutive samples. Tensors may be strided over samples and steps, and are
// dense from the channel on.
struct Span {
  at::Tensor x;         // (samples, steps, inputs, grid...)
  at::Tensor h_before;  // (samples, hidden, grid...), or undefined for zeros
  at::Tensor y;         // (samples, steps, hidden, grid...); forward may be given none
  at::Tensor tape;      // (samples, steps, tape_size); forward may be given none
};

struct SpanGradients {
  at::Tensor dy;  // like y, or undefined for zeros
  at::Tensor dx;  // like x, or undefined when not wanted; written
  at::Tensor dh;  // of the state after the span, replaced by that of the state before it
  at::Tensor dc;  // likewise
  bool wants_dh;  // false when nothing uses dh afterwards
};

// What a pass will be asked for, so that it prepares no more than that.
struct Work {
  bool forward = false;
  bool backward = false;
  bool parameter_gradients = false;
};

// Prepared weights and workspaces for one trip through the sequence. Different workers may run at
// the same time.
class Pass {
 public:
  virtual ~Pass() = default;
  // Writes the span's y and tape, and advances `c`, (samples, hidden, grid...), in place.
  virtual void forward(int worker, const Span& span, const at::Tensor& c) = 0;
  // Reads the span's y and tape, and adds to the worker's share of the parameters' gradients.
  virtual void backward(int worker, const Span& span, const SpanGradients& gradients) = 0;
  virtual Parameters parameter_gradients() = 0;
};

// How a backend wants the batch divided. It is pure arithmetic on the shape.
struct Partition {
  int workers = 1;      // threads that each take whole groups
  Index group = 1;      // the most samples in a span
  Index tape_size = 0;  // elements for one step of one sample
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual const char* name() const = 0;
  virtual Partition partition() const = 0;
  // The elements that a pass allocates, beyond the tensors that it is given and returns.
  virtual Index workspace(const Work& work) const = 0;
  // The pass refers to this backend, which must outlive it.
  virtual std::unique_ptr<Pass> start(const Parameters& parameters, const Work& work) const = 0;
};

}  // namespace torchmem::convlstm
