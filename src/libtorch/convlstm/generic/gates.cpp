#include "libtorch/convlstm/generic/gates.h"

#include <ATen/ops/cat.h>

#include "libtorch/convlstm/generic/tensor_math.h"

namespace torchmem::convlstm::generic {
namespace {

void forward(const GateForward& step) {
  at::Tensor z = step.zx.to(step.c.scalar_type());
  if (step.zh.defined()) z.add_(step.zh);
  if (step.bias.defined()) z.add_(step.bias);
  const auto out = gate_forward(split_gates(z), step.c, TensorPeepholes(step.peephole).get());
  if (step.tape.defined()) {
    at::Tensor tape = step.tape;
    at::cat_out(tape, {out.gates.i, out.gates.f, out.gates.o, out.gates.g, step.c}, 2);
  }
  step.c.copy_(out.c);
  step.h.copy_(out.h);
}

void backward(const GateBackward& step) {
  const TensorTape tape = split_tape(step.tape);
  const at::Tensor dh = step.dh.to(step.dc.scalar_type());
  const auto grad = gate_backward(tape.gates, tape.c_prev, TensorPeepholes(step.peephole).get(),
                                  step.dy.defined() ? dh + step.dy : dh, step.dc);
  const TensorGates dz = split_gates(step.dz);
  dz.i.copy_(grad.dz.i);
  dz.f.copy_(grad.dz.f);
  dz.o.copy_(grad.dz.o);
  dz.g.copy_(grad.dz.g);
  step.dc.copy_(grad.dc_prev);
}

}  // namespace

GateKernels tensor_gates() { return {"generic", false, forward, backward}; }

}  // namespace torchmem::convlstm::generic
