// The matrix products behind the convolutions, tiled for the register file.
#pragma once

#include "core/kernels/simd/vec.h"

namespace torchmem::kernels {
namespace {

// NEON multiplies by one lane of a register, so it loads A's values four at a time. Those take the
// registers of one row of sums.
#if defined(__aarch64__)
constexpr bool kMultipliesByLane = true;
#else
constexpr bool kMultipliesByLane = false;
#endif

constexpr int kTileRows = kMultipliesByLane ? 5 : 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr Index kDepthBlock = 128;  // keeps a panel of B in the first-level cache

// The innermost loop takes this many steps of the depth, and fetches at most this many lines ahead.
// On a core that is shared, every instruction beside the multiplications costs time.
constexpr int kSteps = 4;
constexpr int kLinesAhead = kRegisters / 8;

// Goes through the ranges that are to be fetched, evenly over `turns` of the innermost loop.
class Lookahead {
 public:
  Lookahead(const Gemm& g, Index turns) : idle_(g.a.data) {
    Index total = 0;
    for (const Ahead& range : g.ahead) {
      if (range.size > 0) ranges_[count_++] = range;
      total += range.size;
    }
    rate_ = smaller(total / (turns + 1) + kCacheLine / 2, kLinesAhead * kCacheLine);
  }

  // What the next tile fetches: from where, and how far it moves on with each turn.
  TORCHMEM_INLINE Ahead take(Index turns) {
    if (next_ == count_) return {idle_, 0};
    Ahead& range = ranges_[next_];
    const Ahead part{range.data, rate_};
    range.data += rate_ * turns;
    range.size -= rate_ * turns;
    if (range.size <= 0) ++next_;
    return part;
  }

 private:
  const float* const idle_;
  Ahead ranges_[kAheadRanges];
  int count_ = 0, next_ = 0;
  Index rate_ = 0;
};

// Hides a pointer's value. The compiler would keep an offset for each use, and run out of
// registers.
template <class Pointer>
TORCHMEM_INLINE void conceal(Pointer& pointer) {
  asm("" : "+r"(pointer));
}

// Pointers that start `stride` apart.
template <int kCount>
struct Runs {
  TORCHMEM_INLINE Runs(const float* first, Index stride) {
    TORCHMEM_UNROLL
    for (int i = 0; i < kCount; ++i) at[i] = first + i * stride;
  }
  TORCHMEM_INLINE void move(Index distance) {
    TORCHMEM_UNROLL
    for (int i = 0; i < kCount; ++i) conceal(at[i] += distance);
  }
  const float* at[kCount];
};

template <Form kForm, int kRows, int kVectors>
class RegisterTile {
 public:
  TORCHMEM_INLINE RegisterTile(const Gemm& g, Index first)
      : a_(g.a.data + first * g.a.row, g.a.row),
        b_(g.b.data, g.b.col),
        a_depth_(g.a.col),
        b_depth_(g.b.row),
        offsets_(g.b_offsets) {
    TORCHMEM_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TORCHMEM_UNROLL
      for (int v = 0; v < kVectors; ++v) sum_[r][v] = Vec{};
    }
  }

  template <int kCount>
  TORCHMEM_INLINE void advance() {
    TORCHMEM_UNROLL
    for (int k = 0; k < kCount; ++k) {
      Vec b[kVectors];
      const float* b_row = b_.at[0] + (kForm == Form::kShifted ? offsets_[k] : 0);
      TORCHMEM_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        b[v] =
            load(kForm == Form::kByRows ? b_.at[v] + Index{k} * kLanes : b_row + Index{v} * kLanes);
      }
      TORCHMEM_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vec factor = splat(a_value<kCount>(r, k));
        TORCHMEM_UNROLL
        for (int v = 0; v < kVectors; ++v) sum_[r][v] += factor * b[v];
      }
      if constexpr (kForm == Form::kByColumns) {
        a_.move(a_depth_);
        b_.move(b_depth_);
      }
    }
    if constexpr (kForm != Form::kByColumns) a_.move(kCount);
    if constexpr (kForm == Form::kByRows) b_.move(Index{kCount} * kLanes);
    if constexpr (kForm == Form::kShifted) offsets_ += kCount;
  }

  TORCHMEM_INLINE void finish(float* c, Index c_row, Index c_vector, bool accumulate) {
    if (accumulate) {
      const float* from = c;
      TORCHMEM_UNROLL
      for (int r = 0; r < kRows; ++r, from += c_row) {
        conceal(from);
        TORCHMEM_UNROLL
        for (int v = 0; v < kVectors; ++v) sum_[r][v] += load(from + v * c_vector);
      }
    }
    TORCHMEM_UNROLL
    for (int r = 0; r < kRows; ++r, c += c_row) {
      conceal(c);
      TORCHMEM_UNROLL
      for (int v = 0; v < kVectors; ++v) store(c + v * c_vector, sum_[r][v]);
    }
  }

 private:
  // That of row `r` at step `k`, of the `kCount` steps that are being taken.
  template <int kCount>
  TORCHMEM_INLINE float a_value(int r, int k) const {
    constexpr bool kByColumns = kForm == Form::kByColumns;
    const float* values = a_.at[kByColumns ? 0 : r];
    const int index = kByColumns ? r : k;
    const bool in_vector =
        kMultipliesByLane && (kByColumns ? kRows : kCount) >= kLanes && index < kLanes;
    return in_vector ? load(values)[index] : values[index];
  }

  Runs<kForm == Form::kByColumns ? 1 : kRows> a_;
  Runs<kForm == Form::kByRows ? kVectors : 1> b_;
  const Index a_depth_, b_depth_;
  const Index* offsets_;
  Vec sum_[kRows][kVectors];
};

// `g.rows` is a multiple of kRows, and `g.vectors` is kVectors.
template <Form kForm, int kRows, int kVectors>
void gemm_tiles(const Gemm& g, Lookahead& lookahead) {
  const Index c_vector = kForm == Form::kByColumns ? g.c.col : kLanes;
  for (Index first = 0; first < g.rows; first += kRows) {
    RegisterTile<kForm, kRows, kVectors> tile(g, first);
    auto [ahead, rate] = lookahead.take(g.depth / kSteps);
    for (Index turns = g.depth / kSteps; turns > 0; --turns, ahead += rate) {
      if constexpr (kForm != Form::kShifted) {
        TORCHMEM_UNROLL
        for (int line = 0; line < kLinesAhead; ++line) prefetch_far(ahead + line * kCacheLine);
      }
      tile.template advance<kSteps>();
    }
    for (Index left = g.depth % kSteps; left > 0; --left) tile.template advance<1>();
    tile.finish(g.c.data + first * g.c.row, g.c.row, c_vector, g.accumulate);
  }
}

// Runs the instantiation that has `rows` rows, and `g`'s vectors.
template <Form kForm, int kRows = kTileRows, int kVectors = kTileVectors>
TORCHMEM_INLINE void gemm_any_tiles(const Gemm& g, Index rows, Lookahead& lookahead) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return gemm_any_tiles<kForm, kRows - 1, kVectors>(g, rows, lookahead);
  }
  if constexpr (kVectors > 1) {
    if (g.vectors < kVectors) return gemm_any_tiles<kForm, kRows, kVectors - 1>(g, rows, lookahead);
  }
  gemm_tiles<kForm, kRows, kVectors>(g, lookahead);
}

// The size of the next piece of `left`. The last two pieces share what remains, as a sliver would
// leave the multipliers idle.
TORCHMEM_INLINE Index next_piece(Index left, Index most) {
  if (left <= most) return left;
  return left < 2 * most ? (left + 1) / 2 : most;
}

template <Form kForm>
void gemm_in_form(const Gemm& g) {
  // The rows make tiles of two heights, which differ by one.
  const Index tiles = (g.rows + kTileRows - 1) / kTileRows;
  const Index height = (g.rows + tiles - 1) / tiles;
  const Index in_lower_tiles = (tiles * height - g.rows) * (height - 1);
  Lookahead lookahead(g,
                      tiles * ((g.vectors + kTileVectors - 1) / kTileVectors) * (g.depth / kSteps));
  Gemm part = g;
  for (Index v = 0; v < g.vectors; v += part.vectors) {
    part.vectors = next_piece(g.vectors - v, kTileVectors);
    for (Index k = 0; k < g.depth; k += part.depth) {
      part.depth = next_piece(g.depth - k, kDepthBlock);
      part.accumulate = g.accumulate || k > 0;
      part.a.data = g.a.data + k * g.a.col;
      part.b.data = g.b.data + v * g.b.col + k * g.b.row;
      part.c.data = g.c.data + v * g.c.col;
      if constexpr (kForm == Form::kShifted) part.b_offsets = g.b_offsets + k;
      part.rows = g.rows - in_lower_tiles;
      gemm_any_tiles<kForm>(part, height, lookahead);
      if (in_lower_tiles == 0) continue;
      part.a.data += part.rows * g.a.row;
      part.c.data += part.rows * g.c.row;
      part.rows = in_lower_tiles;
      gemm_any_tiles<kForm>(part, height - 1, lookahead);
    }
  }
}

inline void gemm(const Gemm& g) {
  if (g.rows == 0 || g.vectors == 0) return;
  if (g.form == Form::kShifted) return gemm_in_form<Form::kShifted>(g);
  if (g.form == Form::kByColumns) return gemm_in_form<Form::kByColumns>(g);
  gemm_in_form<Form::kByRows>(g);
}

}  // namespace
}  // namespace torchmem::kernels
