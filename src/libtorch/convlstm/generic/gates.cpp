#include "libtorch/convlstm/generic/gates.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "core/convlstm/op/unfused.h"

namespace torchmem::convlstm::generic {
namespace {

using TensorMath = op::TensorMath<at::Tensor>;

// None where `peephole` is undefined.
std::vector<at::Tensor> peephole_rows(const at::Tensor& peephole) {
  return peephole.defined() ? peephole.unbind(0) : std::vector<at::Tensor>();
}

void tensor_forward(const GateForward& s) {
  at::Tensor z = s.zx.to(s.c.scalar_type());
  if (s.zh.defined()) z.add_(s.zh);
  if (s.bias.defined()) z.add_(s.bias);
  const kernels::Activations<TensorMath> activations{s.cell};
  const std::vector<at::Tensor> p = peephole_rows(s.peephole);
  kernels::Cells::with(s.cell.kind, [&](auto cell) {
    const auto step = cell.forward(activations, z.chunk(kernels::kColumns, -1).data(), s.c,
                                   p.empty() ? nullptr : p.data());
    if (at::Tensor tape = s.tape; tape.defined()) {
      at::cat_out(tape, at::TensorList(step.tape, cell.kTapeValues), 2);
    }
    s.c.copy_(step.c);
    s.h.copy_(cell.output(activations, step.output_gate, step.c));
  });
}

void tensor_backward(const GateBackward& s) {
  const at::Tensor dh = s.dh.to(s.dc.scalar_type());
  const kernels::Activations<TensorMath> activations{s.cell};
  const std::vector<at::Tensor> p = peephole_rows(s.peephole);
  kernels::Cells::with(s.cell.kind, [&](auto cell) {
    const bool is_zero = cell.kCarriesOutput && !s.h_before.defined();
    const auto gradient =
        cell.backward(activations, s.tape.chunk(cell.kTapeValues, -1).data(),
                      is_zero ? dh.new_zeros({}) : s.h_before, p.empty() ? nullptr : p.data(),
                      s.dy.defined() ? dh + s.dy : dh, s.dc);
    const std::vector<at::Tensor> dz = s.dz.chunk(kernels::kColumns, -1);
    for (int i = 0; i < kernels::kColumns; ++i) dz[i].copy_(gradient.dz[i]);
    s.dc.copy_(gradient.dc);
  });
}

}  // namespace

GateKernels tensor_gates() { return {"generic", false, tensor_forward, tensor_backward}; }

}  // namespace torchmem::convlstm::generic
