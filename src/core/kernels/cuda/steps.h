// The kernels that convolve: one step forward, one step backward, and the gradient of x.
#pragma once

#include "core/kernels/cuda/product.h"

namespace torchmem::kernels::gpu {

using FloatMath = ScalarMath<float>;

TORCHMEM_DEVICE Peepholes<FloatMath> peepholes_of(const float* weights, int hidden, int unit) {
  if (weights == nullptr) return {};
  return {weights[unit], weights[hidden + unit], weights[2 * hidden + unit]};
}

// One element of a frame of the tape, whose groups of planes have `state` elements each.
struct Taped {
  Gates<FloatMath> gates;
  float c_prev;
};

TORCHMEM_DEVICE Taped read_tape(const float* at, int state) {
  return {{at[0], at[state], at[2 * state], at[3 * state]}, at[kGates * state]};
}

TORCHMEM_DEVICE void write_gates(int format, void* frame, int index, int state,
                                 const Gates<FloatMath>& gates) {
  store(format, frame, index, gates.i);
  store(format, frame, index + state, gates.f);
  store(format, frame, index + 2 * state, gates.o);
  store(format, frame, index + 3 * state, gates.g);
}

// The gates before their activations never leave the block.
TORCHMEM_DEVICE void step_forward(const Product& p, const ForwardArguments& a) {
  const Tile tile(p);
  const int sample = tile.frame;
  convolve(p, tile, a.weight,
           {p.staging(), a.x.at(sample), p.inputs, a.h_before.at(sample),
            a.h_before.defined() ? p.channels() : p.inputs});

  struct Read {
    float c_prev;
    float bias[kGates];
    Peepholes<FloatMath> peepholes;
  };
  const int units = p.rows() / kGates;
  const int state = p.hidden * p.window.pixels();
  const auto read = [&](const Output& at) {
    Read in{a.c.floats(sample)[at.index], {}, peepholes_of(a.peephole, p.hidden, at.unit)};
    TORCHMEM_DEVICE_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      if (a.bias != nullptr) in.bias[gate] = a.bias[gate * p.hidden + at.unit];
    }
    return in;
  };
  for_each_output(p, tile, units, p.hidden, read, [&](const Output& at, const Read& in) {
    const auto z = [&](int gate) {
      return sum_at(p, gate * units + at.row, at.place) + in.bias[gate];
    };
    const Gates<FloatMath> gates{z(0), z(1), z(2), z(3)};
    const GateOutput<FloatMath> next = a.peephole != nullptr
                                           ? gate_forward(gates, in.c_prev, &in.peepholes)
                                           : gate_forward<FloatMath>(gates, in.c_prev, nullptr);
    a.c.floats(sample)[at.index] = next.c;
    store(p.precision.format, a.h.at(sample), at.index, next.h);
    if (!a.tape.defined()) return;
    write_gates(kFloat32, a.tape.at(sample), at.index, state, next.gates);
    a.tape.floats(sample)[at.index + kGates * state] = in.c_prev;
  });
}

TORCHMEM_DEVICE void convolve_gates(const Product& p, const Tile& tile, const Word* weight,
                                    const char* dz) {
  convolve(p, tile, weight, {p.staging(), nullptr, 0, dz, p.channels()});
}

TORCHMEM_DEVICE void write_sums(const Product& p, const Tile& tile, char* frame) {
  for_each_output(
      p, tile, p.rows(), p.outputs(), [&](const Output& at) { return sum_at(p, at.row, at.place); },
      [&](const Output& at, float sum) { store(p.precision.format, frame, at.index, sum); });
}

// Between steps, the gradient of h never leaves the block.
TORCHMEM_DEVICE void step_backward(const Product& p, const BackwardArguments& a) {
  const Tile tile(p);
  const int sample = tile.frame;
  const int format = p.precision.format;
  if (a.dz_after.defined()) convolve_gates(p, tile, a.weight, a.dz_after.at(sample));
  if (!a.tape.defined()) return write_sums(p, tile, a.dh.at(sample));

  struct Read {
    Taped taped;
    Peepholes<FloatMath> peepholes;
    float dh, dy, dc;
  };
  const int state = p.hidden * p.window.pixels();
  const auto read = [&](const Output& at) {
    return Read{read_tape(a.tape.floats(sample) + at.index, state),
                peepholes_of(a.peephole, p.hidden, at.unit),
                a.dz_after.defined() ? sum_at(p, at.row, at.place)
                                     : load(format, a.dh.at(sample), at.index),
                a.dy.defined() ? load(format, a.dy.at(sample), at.index) : 0,
                a.dc.floats(sample)[at.index]};
  };
  for_each_output(p, tile, p.rows(), p.hidden, read, [&](const Output& at, const Read& in) {
    const Taped& was = in.taped;
    const GateGradient<FloatMath> gradient =
        a.peephole != nullptr
            ? gate_backward(was.gates, was.c_prev, &in.peepholes, in.dh + in.dy, in.dc)
            : gate_backward<FloatMath>(was.gates, was.c_prev, nullptr, in.dh + in.dy, in.dc);
    a.dc.floats(sample)[at.index] = gradient.dc_prev;
    write_gates(format, a.dz.at(sample), at.index, state, gradient.dz);
  });
}

// No step waits for this, so a launch covers many.
TORCHMEM_DEVICE void input_gradient(const Product& p, const InputGradientArguments& a) {
  const Tile tile(p);
  const int sample = tile.frame / a.steps;
  const int step = tile.frame % a.steps;
  convolve_gates(p, tile, a.weight, a.dz.at(sample, step));
  write_sums(p, tile, a.dx.at(sample, step));
}

}  // namespace torchmem::kernels::gpu
