// The parameters' gradients, over many steps at once. Nothing is atomic, so every sum has one
// order.
#pragma once

#include "core/kernels/cuda/steps.h"

namespace torchmem::kernels::gpu {

TORCHMEM_DEVICE void deposit(const GradientArguments& a, int split, float* sum, float value) {
  sum += split * a.split_floats;
  *sum = a.adds != 0 ? *sum + value : value;
}

// One thread's share of the weight's gradient, in registers: see Correlation in specs.h.
class Correlator {
 public:
  TORCHMEM_DEVICE Correlator(const Correlation& p, RunningSums& sums)
      : p_(p),
        sums_(sums),
        lane_(thread_index() % kWarp),
        row_(thread_index() / kWarp % p.row_warps * p.rows_each),
        channel_(thread_index() / kWarp / p.row_warps * kStrip) {
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < p.thread_sums(); ++i) sums_[i] = 0;
  }

  // The warp's first, within the block.
  TORCHMEM_DEVICE int channel() const { return channel_; }

  // One tile.
  TORCHMEM_DEVICE void add(const Word* dz, const Word* patches) {
    const Window& w = p_.window;
    const int across = w.x.tile / kStrip;
    TORCHMEM_DEVICE_NO_UNROLL
    for (int strip = 0; strip < across * (w.y.tile / p_.run); ++strip) {
      TORCHMEM_DEVICE_UNROLL
      for (int i = 0; i < p_.run; ++i) {
        const int y = strip / across * p_.run + i;
        const int x = strip % across * kStrip;
        const Word* rows = dz + row_ * dz_plane() + y * w.x.tile + x;
        const Word* cells = patches + channel_ * w.plane + y * w.pitch + x;
        if (p_.precision.tensor_cores != 0) {
          add_fragments(rows + lane_ / 4 * dz_plane() + lane_ % 4,
                        cells + lane_ / 4 * w.plane + lane_ % 4);
        } else {
          add_pixels(rows + lane_ / kStrip * dz_plane(), cells + lane_ % kStrip * w.plane);
        }
      }
    }
  }

  // Calls visit(row, channel, tap, sum), counting within the block.
  template <class Visit>
  TORCHMEM_DEVICE void for_each(const Visit& visit) const {
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < p_.tap_sums(); ++i) {
      const bool fragments = p_.precision.tensor_cores != 0;
      const int row = fragments ? i / 2 * 8 + lane_ / 4 : 4 * i + lane_ / kStrip;
      const int channel = fragments ? lane_ % 4 * 2 + i % 2 : lane_ % kStrip;
      TORCHMEM_DEVICE_UNROLL
      for (int tap = 0; tap < p_.window.taps(); ++tap) {
        visit(row_ + row, channel_ + channel, tap, sums_[tap * p_.tap_sums() + i]);
      }
    }
  }

 private:
  TORCHMEM_DEVICE int dz_plane() const { return p_.gates().window.plane; }

  // In both of these, eight pixels of one row of the tile.

  TORCHMEM_DEVICE void add_pixels(const Word* rows, const Word* cells) {
    TORCHMEM_DEVICE_UNROLL
    for (int first = 0; first < kStrip; first += 4) {
      TORCHMEM_DEVICE_UNROLL
      for (int i = 0; i < p_.tap_sums(); ++i) {
        const Words<4> dz = load_operands<4>(rows + 4 * i * dz_plane() + first);
        TORCHMEM_DEVICE_UNROLL
        for (int tap = 0; tap < p_.window.taps(); ++tap) {
          const Word* cell = cells + p_.window.tap_offset(tap) + first;
          TORCHMEM_DEVICE_UNROLL
          for (int x = 0; x < 4; ++x) {
            sums_[tap * p_.tap_sums() + i] +=
                as_float(dz.word[x]) * as_float(load_operand(cell + x));
          }
        }
      }
    }
  }

  TORCHMEM_DEVICE void add_fragments(const Word* rows, const Word* cells) {
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < p_.rows_each / kFragmentRows; ++i) {
      const Word* upper = rows + i * kFragmentRows * dz_plane();
      const Word* lower = upper + 8 * dz_plane();
      const Words<4> a{{load_operand(upper), load_operand(lower), load_operand(upper + 4),
                        load_operand(lower + 4)}};
      TORCHMEM_DEVICE_UNROLL
      for (int tap = 0; tap < p_.window.taps(); ++tap) {
        const Word* cell = cells + p_.window.tap_offset(tap);
        warp_multiply(p_.precision.format, a, {{load_operand(cell), load_operand(cell + 4)}},
                      &sums_[tap * p_.tap_sums() + 4 * i]);
      }
    }
  }

  const Correlation& p_;
  RunningSums& sums_;
  const int lane_, row_, channel_;
};

// The sum of one staged row of dz.
TORCHMEM_DEVICE float row_total(const Correlation& p, const Word* row) {
  float total = 0;
  for (int first = 0; first < p.window.tile_pixels(); first += 4) {
    const Words<4> four = load_words<4>(row + first);
    TORCHMEM_DEVICE_UNROLL
    for (const Word word : four.word) {
      total += p.precision.pack() == 1 ? as_float(word)
                                       : decode(p.precision.format, word & 0xffff) +
                                             decode(p.precision.format, word >> 16);
    }
  }
  return total;
}

// That of the bias too, from the dz that is in shared memory anyway.
TORCHMEM_DEVICE void weight_gradient(const Correlation& p, const GradientArguments& a) {
  const int block = block_index() % p.split_blocks();
  const int split = block_index() / p.split_blocks();
  const int first_row = block % p.row_blocks() * p.rows();
  const int first_channel = block / p.row_blocks() % p.channel_blocks() * p.channels();
  const int first_tap = block / (p.row_blocks() * p.channel_blocks()) * p.window.taps();
  const int rows = kColumns * p.hidden;
  const int width = p.inputs + p.hidden;
  const int bias_row = first_row + thread_index();
  const bool sums_bias = a.sums.bias != nullptr && block < p.row_blocks() &&
                         thread_index() < p.rows() && bias_row < rows;

  const int pack = p.precision.pack();
  const int frames = a.samples * a.steps;
  const int items = pieces(frames, pack) * p.window.tiles();
  Fetched held_gates;
  Fetched held_patches;
  RunningSums registers;
  Stager gates(p.gates(), held_gates);
  Stager patches(p.patches(), held_patches);
  Correlator sums(p, registers);
  float bias = 0;

  // As in convolve(), one tile is fetched while the one before is multiplied.
  Word* filling = shared_memory();
  Word* full = filling + p.buffer_words();
  TORCHMEM_DEVICE_NO_UNROLL
  for (int next = split; next < items + a.splits; next += a.splits) {
    if (next < items) {
      Planes dz[2] = {};
      Planes inputs[2] = {};
      TORCHMEM_DEVICE_UNROLL
      for (int part = 0; part < pack; ++part) {
        const int frame = next / p.window.tiles() * pack + part;
        const int sample = frame / a.steps;
        const int step = frame % a.steps;
        const bool exists = frame < frames;
        const bool has_h = step > 0 || a.h_first.defined();
        dz[part] = {
            {p.gates(), nullptr, 0, a.dz.at(sample, step), exists ? rows : 0}, first_row, 1};
        inputs[part] = {{p.patches(), a.x.at(sample, step), p.inputs,
                         step > 0 ? a.y.at(sample, step - 1) : a.h_first.at(sample),
                         exists ? (has_h ? width : p.inputs) : 0},
                        first_channel,
                        1};
      }
      const Origin origin = p.window.origin(next % p.window.tiles());
      gates.fetch(origin, dz, filling);
      patches.fetch({origin.y + first_tap / p.kernel_width * p.window.y.dilation,
                     origin.x + first_tap % p.kernel_width * p.window.x.dilation},
                    inputs, filling + p.gates().words());
    }
    if (next > split) {
      if (first_channel + sums.channel() < width) {
        sums.add(full, full + p.gates().words());
      }
      if (sums_bias) bias += row_total(p, full + thread_index() * p.gates().window.plane);
    }
    if (next < items) {
      finish_copies();
      gates.commit(filling);
      patches.commit(filling + p.gates().words());
    }
    barrier();
    Word* const emptied = full;
    full = filling;
    filling = emptied;
  }

  sums.for_each([&](int row, int channel, int tap, float sum) {
    if (first_row + row >= rows || first_channel + channel >= width) return;
    const int filter = (first_row + row) * width + first_channel + channel;
    deposit(a, split, a.sums.weight + filter * p.kernel_taps + first_tap + tap, sum);
  });
  if (sums_bias) deposit(a, split, a.sums.bias + bias_row, bias);
}

// A block takes one hidden unit, in one split of the frames.
TORCHMEM_DEVICE void peephole_gradients(const Correlation& p, const GradientArguments& a) {
  const int unit = block_index() % p.hidden;
  const int split = block_index() / p.hidden;
  const int pixels = p.window.pixels();
  const int state = p.hidden * pixels;
  float sums[kPeepholes] = {};
  for (int frame = split; frame < a.samples * a.steps; frame += a.splits) {
    const float* tape = a.tape.floats(frame / a.steps, frame % a.steps);
    const char* dz = a.dz.at(frame / a.steps, frame % a.steps);
    for (int pixel = thread_index(); pixel < pixels; pixel += kPlainThreads) {
      const int index = unit * pixels + pixel;
      Cells::with(p.cell, [&](auto cell) {
        using Cell = decltype(cell);
        if constexpr (Cell::kHasPeepholes) {
          float taped[Cell::kTapeValues];
          float gradients[kColumns];
          TORCHMEM_DEVICE_UNROLL
          for (int i = 0; i < Cell::kTapeValues; ++i) taped[i] = tape[index + i * state];
          TORCHMEM_DEVICE_UNROLL
          for (int i = 0; i < kColumns; ++i) {
            gradients[i] = load(p.precision.format, dz, index + i * state);
          }
          TORCHMEM_DEVICE_UNROLL
          for (int i = 0; i < kPeepholes; ++i) {
            sums[i] += Cell::peephole_gradient(i, taped, gradients);
          }
        }
      });
    }
  }

  Word* const own = shared_memory() + thread_index();
  for (int half = kPlainThreads / 2; half > 0; half /= 2) {
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < kPeepholes; ++i) {
      if (thread_index() >= half && thread_index() < 2 * half) {
        own[i * kPlainThreads] = as_word(sums[i]);
      }
    }
    barrier();
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < kPeepholes; ++i) {
      if (thread_index() < half) sums[i] += as_float(own[i * kPlainThreads + half]);
    }
  }
  TORCHMEM_DEVICE_UNROLL
  for (int i = 0; i < kPeepholes; ++i) {
    if (thread_index() == 0) deposit(a, split, a.sums.peephole + i * p.hidden + unit, sums[i]);
  }
}

TORCHMEM_DEVICE void add_splits(const Plain& /*spec*/, const TotalArguments& a) {
  const int index = block_index() * kPlainThreads + thread_index();
  const int biases = kColumns * a.hidden;
  const int floats = a.weight_floats + biases + kPeepholes * a.hidden;
  float* totals = a.totals.weight;
  int first = 0;
  if (index >= a.weight_floats) {
    const bool is_bias = index < a.weight_floats + biases;
    totals = is_bias ? a.totals.bias : a.totals.peephole;
    first = a.weight_floats + (is_bias ? 0 : biases);
  }
  if (index >= floats || totals == nullptr) return;
  float sum = 0;
  for (int split = 0; split < a.count; ++split) sum += a.splits[Offset{split} * floats + index];
  totals[index - first] = sum;
}

}  // namespace torchmem::kernels::gpu
