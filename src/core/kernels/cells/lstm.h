// The LSTM cell: c = f * c + i * g, and h = o * activate(c).
#pragma once

#include "core/kernels/cells/cell.h"

namespace torchmem::kernels {

struct Lstm {
  static constexpr char kName[] = "lstm";
  static constexpr int kGates = 4;
  // i, f, o and g
  static constexpr Column kLayout[kColumns] = {
      {0, true, true}, {1, true, true}, {2, true, true}, {3, true, true}};
  // The four gates after their activations, and the state before the step.
  static constexpr int kTapeValues = 5;
  static constexpr bool kCarriesOutput = false;
  static constexpr bool kHasPeepholes = true;  // for i, f and o

  template <class Math, class Value>
  TORCHMEM_CELL_FUNCTION static CellStep<Math> forward(const Activations<Math>& a, const Value* z,
                                                       const Value& c_before,
                                                       PeepholeWeights<Math> p) {
    const Value i = a.gate(p ? z[0] + p[0] * c_before : z[0]);
    const Value f = a.gate(p ? z[1] + p[1] * c_before : z[1]);
    const Value g = a.activate(z[3]);
    const Value c = f * c_before + i * g;
    const Value o = a.gate(p ? z[2] + p[2] * c : z[2]);
    return {c, o, {i, f, o, g, c_before}};
  }

  template <class Math, class Value>
  TORCHMEM_CELL_FUNCTION static Value output(const Activations<Math>& a, const Value& o,
                                             const Value& c) {
    return o * a.activate(c);
  }

  // `dh` and `dc` are the gradients of this step's h and c.
  template <class Math, class Value>
  TORCHMEM_CELL_FUNCTION static CellGradient<Math> backward(const Activations<Math>& a,
                                                            const Value* tape,
                                                            const Value& /*h_before*/,
                                                            PeepholeWeights<Math> p,
                                                            const Value& dh, const Value& dc) {
    const Value &i = tape[0], &f = tape[1], &o = tape[2], &g = tape[3], &c_before = tape[4];
    const Value activated = a.activate(state_after(tape));
    const Value dz_o = dh * activated * a.gate_slope(o);
    const Value total = (p ? dc + dz_o * p[2] : dc) + dh * o * a.slope(activated);
    const Value dz_i = total * g * a.gate_slope(i);
    const Value dz_f = total * c_before * a.gate_slope(f);
    const Value dc_before = total * f;
    return {{dz_i, dz_f, dz_o, total * i * a.slope(g)},
            p ? dc_before + dz_i * p[0] + dz_f * p[1] : dc_before};
  }

  // One pixel's share of a peephole's gradient.
  template <class Value>
  TORCHMEM_CELL_FUNCTION static Value peephole_gradient(int index, const Value* tape,
                                                        const Value* dz) {
    return dz[index] * (index == 2 ? state_after(tape) : tape[4]);
  }

 private:
  template <class Value>
  TORCHMEM_CELL_FUNCTION static Value state_after(const Value* tape) {
    return tape[1] * tape[4] + tape[0] * tape[3];
  }
};

}  // namespace torchmem::kernels
