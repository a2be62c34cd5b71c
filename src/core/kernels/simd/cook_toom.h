// Winograd's three matrices, derived at compile time, and their products with lines of vectors.
//
// The interpolation points are 0, then pairs +p and -p, then infinity. In every matrix the rows of
// a pair differ only in the sign of their odd columns, which halves the work of applying it.
// F(1, 1) has a single point, and its matrices are the number 1.
#pragma once

#include "core/kernels/simd/vec.h"

namespace torchmem::kernels {
namespace {

// Point 1 comes first: evaluating there sums a tile, which gives the bias gradient. The others are
// those, among simple fractions, that amplify rounding errors least.
constexpr double kNodesUpToEight[] = {0, 1, -1, 2, -2, 0.5, -0.5};
constexpr double kNodesForTen[] = {0, 1, -1, 2, -2, 0.375, -0.375, 1.25, -1.25};

template <int kSize>
constexpr const double* kNodes = kSize <= 8 ? kNodesUpToEight : kNodesForTen;

template <int kRowCount, int kColCount>
struct Matrix {
  static constexpr int kRows = kRowCount;
  static constexpr int kCols = kColCount;
  float at[kRows][kCols];
};

// Row j holds the coefficients of the product of (x - p) over the finite points p other than j.
template <int kSize>
constexpr Matrix<kSize, kSize> interpolation_matrix() {
  Matrix<kSize, kSize> m{};
  for (int j = 0; j < kSize; ++j) {
    double polynomial[kSize] = {1};
    for (int other = 0; other < kSize - 1; ++other) {
      if (other == j) continue;
      for (int i = kSize - 1; i >= 0; --i) {
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - kNodes<kSize>[other] * polynomial[i];
      }
    }
    for (int i = 0; i < kSize; ++i) m.at[j][i] = static_cast<float>(polynomial[i]);
  }
  return m;
}

// Row j evaluates a polynomial at point j. `normalise` folds in Lagrange's denominators.
template <int kSize, int kTerms>
constexpr Matrix<kSize, kTerms> evaluation_matrix(bool normalise) {
  Matrix<kSize, kTerms> m{};
  for (int j = 0; j < kSize - 1; ++j) {
    double power = 1;
    for (int other = 0; normalise && other < kSize - 1; ++other) {
      if (other != j) power /= kNodes<kSize>[j] - kNodes<kSize>[other];
    }
    for (int i = 0; i < kTerms; ++i, power *= kNodes<kSize>[j])
      m.at[j][i] = static_cast<float>(power);
  }
  m.at[kSize - 1][kTerms - 1] = 1;
  return m;
}

TORCHMEM_INLINE void add_term(Vec& sum, float coefficient, Vec value) {
  if (coefficient != 0) sum += coefficient * value;
}

// out = M in, along one axis.
template <const auto& kM>
TORCHMEM_INLINE void expand_line(const float* in, Index in_stride, float* out, Index out_stride) {
  constexpr int kLast = kM.kRows - 1;
  Vec x[kM.kCols];
  Vec zero = empty_sum();
  Vec infinity = empty_sum();
  TORCHMEM_UNROLL
  for (int i = 0; i < kM.kCols; ++i) {
    x[i] = load(in + i * in_stride);
    add_term(zero, kM.at[0][i], x[i]);
    add_term(infinity, kM.at[kLast][i], x[i]);
  }
  store(out, zero);
  TORCHMEM_UNROLL
  for (int j = 1; j < kLast; j += 2) {
    Vec parity[2] = {empty_sum(), empty_sum()};
    TORCHMEM_UNROLL
    for (int i = 0; i < kM.kCols; ++i) add_term(parity[i % 2], kM.at[j][i], x[i]);
    store(out + j * out_stride, parity[0] + parity[1]);
    store(out + (j + 1) * out_stride, parity[0] - parity[1]);
  }
  store(out + kLast * out_stride, infinity);
}

// out (+)= M' in, along one axis.
template <const auto& kM, bool kAdd>
TORCHMEM_INLINE void reduce_line(const float* in, Index in_stride, float* out, Index out_stride) {
  constexpr int kLast = kM.kRows - 1;
  const Vec zero = load(in);
  const Vec infinity = load(in + kLast * in_stride);
  Vec sum[kM.kCols];
  TORCHMEM_UNROLL
  for (int i = 0; i < kM.kCols; ++i) {
    sum[i] = kAdd ? load(out + i * out_stride) : empty_sum();
    add_term(sum[i], kM.at[0][i], zero);
    if (kLast > 0) add_term(sum[i], kM.at[kLast][i], infinity);
  }
  TORCHMEM_UNROLL
  for (int j = 1; j < kLast; j += 2) {
    const Vec plus = load(in + j * in_stride);
    const Vec minus = load(in + (j + 1) * in_stride);
    const Vec parity[2] = {plus + minus, plus - minus};
    TORCHMEM_UNROLL
    for (int i = 0; i < kM.kCols; ++i) add_term(sum[i], kM.at[j][i], parity[i % 2]);
  }
  TORCHMEM_UNROLL
  for (int i = 0; i < kM.kCols; ++i) store(out + i * out_stride, sum[i]);
}

// Halfway, each vector of channels has a square, in which the first pass leaves each of its lines
// as a row. The second pass takes the columns.
constexpr Index kHalfwayRow = kMostPoints * kLanes;
constexpr Index kHalfwaySquare = kMostPoints * kHalfwayRow;

enum class Way : std::uint8_t { kExpand, kReduce, kReduceAndAdd };

template <const auto& kM, Way kWay>
struct Passes {
  static constexpr int kFrom = kWay == Way::kExpand ? kM.kCols : kM.kRows;
  static constexpr int kTo = kWay == Way::kExpand ? kM.kRows : kM.kCols;

  template <bool kAdd>
  TORCHMEM_INLINE static void apply(const float* in, Index in_stride, float* out,
                                    Index out_stride) {
    if constexpr (kWay == Way::kExpand) {
      expand_line<kM>(in, in_stride, out, out_stride);
    } else {
      reduce_line<kM, kAdd>(in, in_stride, out, out_stride);
    }
  }

  template <int kLength, auto kPrefetch>
  TORCHMEM_INLINE static void fetch_ahead(const float* line, const Lines& lines) {
    if (lines.lead == 0) return;
    TORCHMEM_UNROLL
    for (int i = 0; i < kLength; ++i) kPrefetch(line + lines.lead + i * lines.along);
  }

  static void first(const Lines& lines, float* halfway) {
    const Lines in = lines;  // a copy, which the stores below cannot alias
    for (Index line = 0; line < in.count; ++line) {
      for (Index v = 0; v < in.vectors; ++v) {
        const float* from = in.data + line * in.across + v * in.vector_stride;
        fetch_ahead<kFrom, prefetch_far>(from, in);
        apply<false>(from, in.along, halfway + v * kHalfwaySquare + line * kHalfwayRow, kLanes);
      }
    }
  }

  static void second(const float* halfway, const Lines& lines) {
    const Lines out = lines;
    for (Index line = 0; line < out.count; ++line) {
      for (Index v = 0; v < out.vectors; ++v) {
        float* to = out.data + line * out.across + v * out.vector_stride;
        fetch_ahead<kTo, prefetch_to_write>(to, out);
        apply<kWay == Way::kReduceAndAdd>(halfway + v * kHalfwaySquare + line * kLanes, kHalfwayRow,
                                          to, out.along);
      }
    }
  }

  static constexpr LineTransform table() { return {kFrom, kTo, first, second}; }
};

// output = A' [(G filter) * (B' input)], in the usual notation.
template <int kTile, int kKernel>
struct CookToom {
  static constexpr int kSize = kTile + kKernel - 1;
  static_assert(kSize <= kMostPoints && kTile <= kMostTile && kKernel <= kMostTaps);
  static_assert(kSize == 1 || kSize % 2 == 0);
  static constexpr auto kInput = interpolation_matrix<kSize>();             // B'
  static constexpr auto kFilter = evaluation_matrix<kSize, kKernel>(true);  // G
  static constexpr auto kOutput = evaluation_matrix<kSize, kTile>(false);   // A

  static constexpr AxisTransforms table() {
    return {kTile,
            kKernel,
            kSize,
            kSize > 1 ? 1 : 0,
            Passes<kInput, Way::kExpand>::table(),
            Passes<kInput, Way::kReduceAndAdd>::table(),
            Passes<kFilter, Way::kExpand>::table(),
            Passes<kFilter, Way::kReduce>::table(),
            Passes<kOutput, Way::kExpand>::table(),
            Passes<kOutput, Way::kReduce>::table()};
  }
};

}  // namespace
}  // namespace torchmem::kernels
