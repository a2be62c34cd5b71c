// The kernels that convolve: one step forward, one step backward, and the gradient of x.
#pragma once

#include "core/kernels/cuda/product.h"

namespace torchmem::kernels::gpu {

using FloatMath = ScalarMath<float>;

TORCHMEM_DEVICE Activations<FloatMath> activations_of(const Product& p, const CellSpec& launched) {
  return {p.is_smooth != 0 ? CellSpec{} : launched};
}

// Values that lie `stride` apart. Where `first` is null they are left as they are.
template <int kCount>
TORCHMEM_DEVICE void read_each(float (&values)[kCount], const float* first, int offset,
                               int stride) {
  if (first == nullptr) return;
  TORCHMEM_DEVICE_UNROLL
  for (int i = 0; i < kCount; ++i) values[i] = first[offset + i * stride];
}

// Zero for frames that are absent.
TORCHMEM_DEVICE float value_in(const Frames& frames, int format, int sample, int index) {
  return frames.defined() ? load(format, frames.at(sample), index) : 0;
}

template <class Cell>
TORCHMEM_DEVICE void run_cell_forward(const Product& p, const Tile& tile,
                                      const ForwardArguments& a) {
  struct Read {
    float c;
    float bias[kColumns];
    float peepholes[kPeepholes];
  };
  const int sample = tile.frame;
  const int units = p.rows() / kColumns;
  const int state = p.hidden * p.window.pixels();
  const Activations<FloatMath> activations = activations_of(p, a.cell);
  const auto read = [&](const Output& at) {
    Read in{a.c.floats(sample)[at.index]};
    read_each(in.bias, a.bias, at.unit, p.hidden);
    if (Cell::kHasPeepholes) read_each(in.peepholes, a.peephole, at.unit, p.hidden);
    return in;
  };
  for_each_output(p, tile, units, p.hidden, read, [&](const Output& at, const Read& in) {
    float z[kColumns];
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < kColumns; ++i) z[i] = sum_at(p, i * units + at.row, at.place) + in.bias[i];
    const CellStep<FloatMath> step = Cell::kHasPeepholes && a.peephole != nullptr
                                         ? Cell::forward(activations, z, in.c, in.peepholes)
                                         : Cell::forward(activations, z, in.c, nullptr);
    a.c.floats(sample)[at.index] = step.c;
    store(p.precision.format, a.h.at(sample), at.index,
          Cell::output(activations, step.output_gate, step.c));
    if (!a.tape.defined()) return;
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < Cell::kTapeValues; ++i) {
      a.tape.floats(sample)[at.index + i * state] = step.tape[i];
    }
  });
}

// The convolution's sums never leave the block.
TORCHMEM_DEVICE void step_forward(const Product& p, const ForwardArguments& a) {
  const Tile tile(p);
  convolve(p, tile, a.weight,
           {p.staging(), a.x.at(tile.frame), p.inputs, a.h_before.at(tile.frame),
            a.h_before.defined() ? p.channels() : p.inputs});
  Cells::with(p.cell, [&](auto cell) { run_cell_forward<decltype(cell)>(p, tile, a); });
}

TORCHMEM_DEVICE void convolve_gates(const Product& p, const Tile& tile, const Word* weight,
                                    const char* dz) {
  convolve(p, tile, weight, {p.staging(), nullptr, 0, dz, p.channels()});
}

TORCHMEM_DEVICE float masked_sum(const Product& p, const Tile& tile, const Frames& mask,
                                 const Output& at) {
  const float sum = sum_at(p, at.row, at.place);
  return mask.defined() ? sum * load(p.precision.format, mask.at(tile.frame), at.index) : sum;
}

TORCHMEM_DEVICE void write_sums(const Product& p, const Tile& tile, const Frames& mask,
                                char* frame) {
  for_each_output(
      p, tile, p.rows(), p.outputs(),
      [&](const Output& at) { return masked_sum(p, tile, mask, at); },
      [&](const Output& at, float sum) { store(p.precision.format, frame, at.index, sum); });
}

template <class Cell>
TORCHMEM_DEVICE void run_cell_backward(const Product& p, const Tile& tile,
                                       const BackwardArguments& a) {
  struct Read {
    float dh, dy, dc, h_before;
    float tape[Cell::kTapeValues];
    float peepholes[kPeepholes];
  };
  const int sample = tile.frame;
  const int format = p.precision.format;
  const int state = p.hidden * p.window.pixels();
  const Activations<FloatMath> activations = activations_of(p, a.cell);
  const auto read = [&](const Output& at) {
    Read in{a.dz_after.defined() ? masked_sum(p, tile, a.mask, at)
                                 : load(format, a.dh.at(sample), at.index),
            value_in(a.dy, format, sample, at.index), a.dc.floats(sample)[at.index],
            Cell::kCarriesOutput ? value_in(a.h_before, format, sample, at.index) : 0};
    read_each(in.tape, a.tape.floats(sample), at.index, state);
    if (Cell::kHasPeepholes) read_each(in.peepholes, a.peephole, at.unit, p.hidden);
    return in;
  };
  for_each_output(p, tile, p.rows(), p.hidden, read, [&](const Output& at, const Read& in) {
    const float dh = in.dh + in.dy;
    const CellGradient<FloatMath> gradient =
        Cell::kHasPeepholes && a.peephole != nullptr
            ? Cell::backward(activations, in.tape, in.h_before, in.peepholes, dh, in.dc)
            : Cell::backward(activations, in.tape, in.h_before, nullptr, dh, in.dc);
    a.dc.floats(sample)[at.index] = gradient.dc;
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      store(format, a.dz.at(sample), at.index + i * state, gradient.dz[i]);
    }
  });
}

// Between steps, the gradient of h never leaves the block.
TORCHMEM_DEVICE void step_backward(const Product& p, const BackwardArguments& a) {
  const Tile tile(p);
  if (a.dz_after.defined()) convolve_gates(p, tile, a.weight, a.dz_after.at(tile.frame));
  if (!a.tape.defined()) return write_sums(p, tile, a.mask, a.dh.at(tile.frame));
  Cells::with(p.cell, [&](auto cell) { run_cell_backward<decltype(cell)>(p, tile, a); });
}

// No step waits for this, so a launch covers many.
TORCHMEM_DEVICE void input_gradient(const Product& p, const InputGradientArguments& a) {
  const Tile tile(p);
  const int sample = tile.frame / a.steps;
  const int step = tile.frame % a.steps;
  convolve_gates(p, tile, a.weight, a.dz.at(sample, step));
  write_sums(p, tile, {}, a.dx.at(sample, step));
}

}  // namespace torchmem::kernels::gpu
