#include "libtorch/convlstm/generic/row_gates.h"

#include "core/convlstm/cpu/buffer.h"
#include "core/convlstm/cpu/parallel.h"

namespace torchmem::convlstm::generic {
namespace {

using cpu::offset_or_null;
using kernels::RowGates;

float* data(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<float>() : nullptr;
}

// Runs `kernel` on each row of the frames that start at `first`. `addend_parts` says how many
// blocks of hidden units its addend has.
void for_each_row(void (*kernel)(const CellSpec&, const RowGates&), const CellSpec& spec,
                  const RowGates& first, Index addend_parts, const at::Tensor& cell,
                  const at::Tensor& tape, int threads) {
  constexpr Index kWorthSplitting = 8192;
  const Index pixels = cell.size(1);
  const Index hidden = first.hidden;
  const Index row_tape = traits_of(spec).tape_values * hidden;
  const Index tape_stride = tape.defined() ? tape.stride(0) : 0;
  cpu::for_each(cell.numel() > kWorthSplitting ? threads : 1, cell.size(0), pixels,
                [&](Index sample, Index pixel) {
                  const Index at = (sample * pixels + pixel) * hidden;
                  kernel(spec, {hidden, first.z + kernels::kColumns * at,
                                offset_or_null(first.addend, addend_parts * at), first.bias,
                                first.peepholes, first.h + at, first.c + at,
                                offset_or_null(first.tape, sample * tape_stride + pixel * row_tape),
                                offset_or_null(first.h_before, at)});
                });
}

}  // namespace

GateKernels row_gates(const kernels::CpuKernels& kernels, int threads) {
  const auto forward = [&kernels, threads](const GateForward& s) {
    for_each_row(kernels.gates(s.cell).row_forward, s.cell,
                 {s.c.size(2), data(s.zx), data(s.zh), data(s.bias), data(s.peephole), data(s.h),
                  data(s.c), data(s.tape)},
                 kernels::kColumns, s.c, s.tape, threads);
  };
  const auto backward = [&kernels, threads](const GateBackward& s) {
    for_each_row(kernels.gates(s.cell).row_backward, s.cell,
                 {s.dc.size(2), data(s.dz), data(s.dy), nullptr, data(s.peephole), data(s.dh),
                  data(s.dc), data(s.tape), data(s.h_before)},
                 1, s.dc, s.tape, threads);
  };
  return {"aten", true, forward, backward};
}

}  // namespace torchmem::convlstm::generic
