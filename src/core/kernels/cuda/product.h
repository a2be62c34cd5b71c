// The implicit matrix product behind every convolution: see Product in specs.h.
#pragma once

#include "core/kernels/cuda/arguments.h"
#include "core/kernels/cuda/stager.h"

namespace torchmem::kernels::gpu {

// A block's share of a launch. Blocks that read the same patches are neighbours.
struct Tile {
  TORCHMEM_DEVICE explicit Tile(const Product& p)
      : row_block(block_index() % p.row_blocks()),
        frame(block_index() / p.frame_blocks()),
        origin(p.window.origin(block_index() / p.row_blocks() % p.window.tiles())) {}

  int row_block, frame;
  Origin origin;
};

// Lays the weight out as the blocks read it: by block, stage and tap, and within a tap so that each
// lane's operands are one vector. A block's rows hold all four gates of its hidden units.
TORCHMEM_DEVICE void pack_weight(const Product& p, const PackArguments& a) {
  const int index = block_index() * kPlainThreads + thread_index();
  if (index >= p.row_blocks() * p.block_words()) return;
  const int row_block = index / p.block_words();
  const int stage = index % p.block_words() / p.stage_words();
  const int stage_tap = index % p.stage_words() / p.tap_words();
  const int tap = stage % p.chunk_stages() * p.stage_taps + stage_tap;
  const int slot = index % p.stage_words() % p.tap_words();

  int word = slot / p.rows();
  int row = slot % p.rows_each * p.row_groups + slot % p.rows() / p.rows_each;
  if (p.precision.tensor_cores != 0) {
    const int fragment = slot / (4 * kWarp);
    const int lane = slot / 4 % kWarp;
    const int fragments = p.rows() / kFragmentRows;
    word = fragment / fragments * kFragmentWords + lane % 4 + slot % 4 / 2 * 4;
    row = fragment % fragments * kFragmentRows + lane / 4 + slot % 2 * 8;
  }
  word += stage / p.chunk_stages() * p.chunk_words();

  const int taps = p.window.taps();
  const int width = p.inputs + p.hidden;
  const auto value = [&](int channel) -> Word {
    if (stage_tap >= p.stage_taps || channel >= p.channels()) return 0;
    if (p.role == kGatesFromInputs) {
      const int units = p.rows() / kColumns;
      const int unit = row_block * units + row % units;
      if (unit >= p.hidden) return 0;
      const int gate_row = row / units * p.hidden + unit;
      return load_bits(p.precision.format, a.weight, (gate_row * width + channel) * taps + tap);
    }
    // The adjoint swaps rows and channels, and turns the kernel round.
    const int output = row_block * p.rows() + row;
    if (output >= p.outputs()) return 0;
    const int column = p.role == kStateFromGates ? p.inputs + output : output;
    return load_bits(p.precision.format, a.weight, (channel * width + column + 1) * taps - 1 - tap);
  };
  const int pack = p.precision.pack();
  a.packed[index] = p.precision.operand(value(word * pack), pack == 2 ? value(word * 2 + 1) : 0);
}

// One thread's sums, in registers.
class Accumulator {
 public:
  TORCHMEM_DEVICE Accumulator(const Product& p, RunningSums& sums) : p_(p), sums_(sums) {
    const int owner = thread_index() / p.owner_lanes();
    const int strip = owner / p.row_groups % p.strips();
    lane_ = thread_index() % p.owner_lanes();
    group_ = owner % p.row_groups;
    slice_ = p.slices == 1 ? 0 : thread_index() / p.slice_threads();
    corner_ = {strip / p.strips_across() * p.run, strip % p.strips_across() * kStrip};
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < p.thread_sums(); ++i) sums_[i] = 0;
  }

  // One stage. Only the first `words` of the chunk hold anything.
  TORCHMEM_DEVICE void add(const Word* weights, const Word* patches, int words) {
    const bool on_tensor_cores = p_.precision.tensor_cores != 0;
    patches += corner_.y * p_.window.pitch + corner_.x;
    TORCHMEM_DEVICE_NO_UNROLL
    for (int turn = 0; turn < p_.depth; turn += on_tensor_cores ? kFragmentWords : 1) {
      const int word = slice_ * p_.depth + turn;
      if (word >= words) break;
      if (on_tensor_cores) {
        add_fragments(
            weights + word * p_.rows() + group_ * p_.rows_each * kFragmentWords + 4 * lane_,
            patches + (word + lane_ % 4) * p_.window.plane + lane_ / 4);
      } else {
        add_channel(weights + word * p_.rows() + group_ * p_.rows_each,
                    patches + word * p_.window.plane + lane_);
      }
    }
  }

  // As (slice, row, pixel of the tile).
  TORCHMEM_DEVICE void write(Word* shared) const {
    const int pitch = p_.sum_pitch();
    const int width = p_.window.x.tile;
    shared += slice_ * p_.rows() * pitch + corner_.y * width + corner_.x;
    TORCHMEM_DEVICE_UNROLL
    for (int y = 0; y < p_.run; ++y) {
      if (p_.precision.tensor_cores != 0) {
        TORCHMEM_DEVICE_UNROLL
        for (int i = 0; i < p_.rows_each / 8; ++i) {
          const int pair = (i / 2 * p_.run + y) * 4 + i % 2 * 2;
          const int row = group_ * p_.rows_each + 8 * i + lane_ / 4;
          *reinterpret_cast<Words<2>*>(shared + row * pitch + y * width + lane_ % 4 * 2) = {
              {as_word(sums_[pair]), as_word(sums_[pair + 1])}};
        }
      } else {
        TORCHMEM_DEVICE_UNROLL
        for (int i = 0; i < p_.rows_each; ++i) {
          const int row = i * p_.row_groups + group_;
          shared[row * pitch + y * width + lane_] = as_word(sums_[y * p_.rows_each + i]);
        }
      }
    }
  }

 private:
  // In both of these a thread's pixels are a column, so taps above each other share their loads.

  TORCHMEM_DEVICE void add_channel(const Word* weights, const Word* patch) {
    TORCHMEM_DEVICE_UNROLL
    for (int tap = 0; tap < p_.stage_taps; ++tap) {
      const Word* rows = weights + tap * p_.tap_words();
      const Word* column = patch + p_.window.tap_offset(tap);
      TORCHMEM_DEVICE_UNROLL
      for (int first = 0; first < p_.rows_each; first += 4) {
        const Words<4> w =
            p_.rows_each % 4 == 0
                ? load_operands<4>(rows + first)
                : Words<4>{{load_operand(rows), load_operand(rows + p_.rows_each - 1)}};
        TORCHMEM_DEVICE_UNROLL
        for (int y = 0; y < p_.run; ++y) {
          const float value = as_float(load_operand(column + y * p_.window.pitch));
          TORCHMEM_DEVICE_UNROLL
          for (int i = 0; i < lesser(4, p_.rows_each); ++i) {
            sums_[y * p_.rows_each + first + i] += as_float(w.word[i]) * value;
          }
        }
      }
    }
  }

  TORCHMEM_DEVICE void add_fragments(const Word* weights, const Word* patch) {
    TORCHMEM_DEVICE_UNROLL
    for (int tap = 0; tap < p_.stage_taps; ++tap) {
      Words<2> b[kMostRun];
      TORCHMEM_DEVICE_UNROLL
      for (int y = 0; y < p_.run; ++y) {
        const Word* cell = patch + p_.window.tap_offset(tap) + y * p_.window.pitch;
        b[y] = {{load_operand(cell), load_operand(cell + 4 * p_.window.plane)}};
      }
      TORCHMEM_DEVICE_UNROLL
      for (int i = 0; i < p_.rows_each / kFragmentRows; ++i) {
        const Words<4> a = load_operands<4>(weights + tap * p_.tap_words() + i * 4 * kWarp);
        TORCHMEM_DEVICE_UNROLL
        for (int y = 0; y < p_.run; ++y) {
          warp_multiply(p_.precision.format, a, b[y], &sums_[(i * p_.run + y) * 4]);
        }
      }
    }
  }

  const Product& p_;
  RunningSums& sums_;
  int lane_, group_, slice_;
  Origin corner_;  // of the strip, within the tile
};

// Leaves the tile's sums in shared memory, for sum_at(). While one stage is multiplied the next is
// on its way, so a stage costs one barrier.
TORCHMEM_DEVICE void convolve(const Product& p, const Tile& tile, const Word* packed,
                              const Channels& input) {
  Word* const shared = shared_memory();
  const int pack = p.precision.pack();
  const int words = pieces(input.count(), pack);
  const int stages = pieces(words, p.chunk_words()) * p.chunk_stages();
  const auto weights = [&](int stage) { return shared + stage % 2 * p.stage_words(); };
  const auto patches = [&](int chunk) {
    return shared + 2 * p.stage_words() + chunk % 2 * p.staging().words();
  };
  Fetched held;
  RunningSums registers;
  Stager stager(p.staging(), held);
  Accumulator sums(p, registers);
  packed += tile.row_block * p.block_words();

  TORCHMEM_DEVICE_NO_UNROLL
  for (int next = 0; next <= stages; ++next) {
    const int next_chunk = next / p.chunk_stages();
    const bool opens_chunk = next < stages && next % p.chunk_stages() == 0;
    if (opens_chunk) {
      const int first = next_chunk * p.chunk_words() * pack;
      stager.fetch(tile.origin, {{input, first, pack}, {input, first + 1, pack}},
                   patches(next_chunk));
    }
    if (next < stages) {
      const int own = 4 * thread_index();
      Word* const to = as_base(weights(next) + own);
      const Word* const from = packed + (next * p.stage_words() + own);
      TORCHMEM_DEVICE_UNROLL
      for (int at = 0; at < p.stage_words(); at += 4 * p.threads()) {
        if (at + 4 * p.threads() <= p.stage_words() || at + own < p.stage_words()) {
          start_copy(to + at, from + at, 4, true);
        }
      }
    }
    if (next > 0) {
      const int stage = next - 1;
      const int chunk = stage / p.chunk_stages();
      sums.add(weights(stage),
               patches(chunk) + p.window.tap_offset(stage % p.chunk_stages() * p.stage_taps),
               words - chunk * p.chunk_words());
    }
    finish_copies();
    if (opens_chunk) stager.commit(patches(next_chunk));
    barrier();
  }
  sums.write(shared);
  barrier();
}

// One of a block's results. A unit is a row, or in forward the four rows of a hidden unit.
struct Output {
  int row, place;   // within the block
  int unit, index;  // within the frame: the channel, and the element
};

TORCHMEM_DEVICE float sum_at(const Product& p, int row, int place) {
  const Word* first = shared_memory() + row * p.sum_pitch() + place;
  float sum = as_float(*first);
  TORCHMEM_DEVICE_UNROLL
  for (int slice = 1; slice < p.slices; ++slice) {
    sum += as_float(first[slice * p.rows() * p.sum_pitch()]);
  }
  return sum;
}

// Calls finish(output, read(output)) for the block's `units` of the frame's `total`. Neighbouring
// threads take neighbouring pixels, and a thread starts several reads before it waits for any.
template <class Read, class Finish>
TORCHMEM_DEVICE void for_each_output(const Product& p, const Tile& tile, int units, int total,
                                     const Read& read, const Finish& finish) {
  constexpr int kMostAtOnce = 4;
  const Window& w = p.window;
  const int count = units * w.tile_pixels();
  const int at_once = lesser(kMostAtOnce, pieces(count, p.threads()));
  TORCHMEM_DEVICE_NO_UNROLL
  for (int first = thread_index(); first < count; first += at_once * p.threads()) {
    Output outputs[kMostAtOnce];
    decltype(read(outputs[0])) values[kMostAtOnce] = {};
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < at_once; ++i) {
      const int row = (first + i * p.threads()) / w.tile_pixels();
      const int place = (first + i * p.threads()) % w.tile_pixels();
      const int unit = tile.row_block * units + row;
      const int y = tile.origin.y + place / w.x.tile;
      const int x = tile.origin.x + place % w.x.tile;
      const bool exists = row < units && unit < total && y < w.y.size && x < w.x.size;
      outputs[i] = {row, place, unit, exists ? unit * w.pixels() + y * w.x.size + x : -1};
      if (exists) values[i] = read(outputs[i]);
    }
    TORCHMEM_DEVICE_UNROLL
    for (int i = 0; i < at_once; ++i) {
      if (outputs[i].index >= 0) finish(outputs[i], values[i]);
    }
  }
}

}  // namespace torchmem::kernels::gpu
