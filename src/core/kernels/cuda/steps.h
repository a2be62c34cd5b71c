// The kernels that convolve: one step forward, one step backward, and the gradient of x.
#pragma once

#include "core/kernels/cuda/product.h"

namespace torchmem::kernels::gpu {

// Calls run(cell, activations) with the spec's cell and arithmetic.
template <class Run>
TORCHMEM_DEVICE void with_cell(const Product& p, const CellSpec& launched, const Run& run) {
  const CellSpec spec = p.is_smooth != 0 ? CellSpec{} : launched;
  Cells::with(p.cell, [&](auto cell) {
    if (p.precision.is_coarse != 0) {
      run(cell, Activations<FastMath>{spec});
    } else {
      run(cell, Activations<ScalarMath<float>>{spec});
    }
  });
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

template <class Cell, class Math>
TORCHMEM_DEVICE void run_cell_forward(const Product& p, const Tile& tile, const ForwardArguments& a,
                                      const Activations<Math>& activations) {
  struct Read {
    float c;
    float bias[kColumns];
    float peepholes[kPeepholes];
  };
  const int sample = tile.frame;
  const int units = p.rows() / kColumns;
  const int state = p.hidden * p.window.pixels();
  const auto read = [&](const Output& at) {
    Read in{a.c.floats(sample)[at.index]};
    read_each(in.bias, a.bias, at.unit, p.hidden);
    if (p.has_peepholes != 0) read_each(in.peepholes, a.peephole, at.unit, p.hidden);
    return in;
  };
  for_each_output(p, tile, units, p.hidden, read, [&](const Output& at, const Read& in) {
    float z[kColumns];
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < kColumns; ++i) z[i] = sum_at(p, i * units + at.row, at.place) + in.bias[i];
    const CellStep<Math> step =
        Cell::forward(activations, z, in.c, p.has_peepholes != 0 ? in.peepholes : nullptr);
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
  with_cell(p, a.cell, [&](auto cell, const auto& activations) {
    run_cell_forward<decltype(cell)>(p, tile, a, activations);
  });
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

template <class Cell, class Math>
TORCHMEM_DEVICE void run_cell_backward(const Product& p, const Tile& tile,
                                       const BackwardArguments& a,
                                       const Activations<Math>& activations) {
  struct Read {
    float dh, dy, dc, h_before;
    float tape[Cell::kTapeValues];
    float peepholes[kPeepholes];
  };
  const int sample = tile.frame;
  const int format = p.precision.format;
  const int state = p.hidden * p.window.pixels();
  const auto read = [&](const Output& at) {
    Read in{a.dz_after.defined() ? masked_sum(p, tile, a.mask, at)
                                 : load(format, a.dh.at(sample), at.index),
            value_in(a.dy, format, sample, at.index), a.dc.floats(sample)[at.index],
            Cell::kCarriesOutput ? value_in(a.h_before, format, sample, at.index) : 0};
    read_each(in.tape, a.tape.floats(sample), at.index, state);
    if (p.has_peepholes != 0) read_each(in.peepholes, a.peephole, at.unit, p.hidden);
    return in;
  };
  for_each_output(p, tile, p.rows(), p.hidden, read, [&](const Output& at, const Read& in) {
    const CellGradient<Math> gradient =
        Cell::backward(activations, in.tape, in.h_before,
                       p.has_peepholes != 0 ? in.peepholes : nullptr, in.dh + in.dy, in.dc);
    a.dc.floats(sample)[at.index] = gradient.dc;
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      const bool rounds = format == kFloat32 && p.precision.is_coarse != 0;
      store_bits(format, a.dz.at(sample), at.index + i * state,
                 rounds ? to_tf32(gradient.dz[i]) : encode(format, gradient.dz[i]));
    }
  });
}

// Between steps, the gradient of h never leaves the block.
TORCHMEM_DEVICE void step_backward(const Product& p, const BackwardArguments& a) {
  const Tile tile(p);
  if (a.dz_after.defined()) convolve_gates(p, tile, a.weight, a.dz_after.at(tile.frame));
  if (!a.tape.defined()) return write_sums(p, tile, a.mask, a.dh.at(tile.frame));
  with_cell(p, a.cell, [&](auto cell, const auto& activations) {
    run_cell_backward<decltype(cell)>(p, tile, a, activations);
  });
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
