// The GRU cell, with the reset after the convolution: n = activate(n_x + r * n_h), and
// h = z * h + (1 - z) * n.
#pragma once

#include "core/kernels/cells/cell.h"

namespace torchmem::kernels {

struct Gru {
  static constexpr char kName[] = "gru";
  static constexpr int kGates = 3;
  // n_x, r, z and n_h, so that those which read x are neighbours, and those which read h too.
  static constexpr Column kLayout[kColumns] = {
      {2, true, false}, {0, true, true}, {1, true, true}, {2, false, true}};
  // r, z and n after their activations, and n_h.
  static constexpr int kTapeValues = 4;
  static constexpr bool kCarriesOutput = true;
  static constexpr bool kHasPeepholes = false;

  template <class Math, class Value>
  TORCHMEM_CELL_FUNCTION static CellStep<Math> forward(const Activations<Math>& a, const Value* z,
                                                       const Value& h_before,
                                                       PeepholeWeights<Math> /*p*/) {
    const Value reset = a.gate(z[1]);
    const Value update = a.gate(z[2]);
    const Value n = a.activate(z[0] + reset * z[3]);
    return {update * h_before + (1.0F - update) * n, Value(), {reset, update, n, z[3]}};
  }

  template <class Math, class Value>
  TORCHMEM_CELL_FUNCTION static Value output(const Activations<Math>& /*a*/,
                                             const Value& /*output_gate*/, const Value& h) {
    return h;
  }

  // `dh` has come through the output and the next convolution, and `dc` through the next update.
  template <class Math, class Value>
  TORCHMEM_CELL_FUNCTION static CellGradient<Math> backward(const Activations<Math>& a,
                                                            const Value* tape,
                                                            const Value& h_before,
                                                            PeepholeWeights<Math> /*p*/,
                                                            const Value& dh, const Value& dc) {
    const Value &reset = tape[0], &update = tape[1], &n = tape[2], &n_h = tape[3];
    const Value total = dh + dc;
    const Value dn = total * (1.0F - update) * a.slope(n);
    return {{dn, dn * n_h * a.gate_slope(reset), total * (h_before - n) * a.gate_slope(update),
             dn * reset},
            total * update};
  }
};

}  // namespace torchmem::kernels
