// Winograd's three matrices, derived at compile time, and their products with patches of vectors.
//
// The interpolation points are 0, then pairs +p and -p, then infinity. In every matrix the rows of
// a pair differ only in the sign of their odd columns, which halves the work of applying it.
// F(1, 1) has a single point, and its matrices are the number 1.
#pragma once

#include "core/kernels/simd/vec.h"

namespace torchmem::kernels {
namespace {

// Point 1 comes first: evaluating there sums a tile, which gives the bias gradient.
constexpr double kNodes[] = {0, 1, -1, 2, -2, 0.5, -0.5};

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
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - kNodes[other] * polynomial[i];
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
      if (other != j) power /= kNodes[j] - kNodes[other];
    }
    for (int i = 0; i < kTerms; ++i, power *= kNodes[j]) m.at[j][i] = static_cast<float>(power);
  }
  m.at[kSize - 1][kTerms - 1] = 1;
  return m;
}

// output = A' [(G filter G') * (B' input B)] A, in the usual notation.
template <int kTile, int kKernel>
struct CookToom {
  static constexpr int kSize = kTile + kKernel - 1;
  static constexpr auto kInput = interpolation_matrix<kSize>();             // B'
  static constexpr auto kFilter = evaluation_matrix<kSize, kKernel>(true);  // G
  static constexpr auto kOutput = evaluation_matrix<kSize, kTile>(false);   // A
};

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

// points = M patch M'. The patch's vectors are consecutive within a row.
template <const auto& kM>
TORCHMEM_INLINE void expand(const float* patch, Index row_stride, float* points,
                            Index point_stride) {
  constexpr Index kRow = Index{kM.kCols} * kLanes;
  alignas(Vec) float half[kM.kRows * kRow];
  for (Index col = 0; col < kRow; col += kLanes) {
    expand_line<kM>(patch + col, row_stride, half + col, kRow);
  }
  for (Index row = 0; row < kM.kRows; ++row) {
    expand_line<kM>(half + row * kRow, kLanes, points + row * kM.kRows * point_stride,
                    point_stride);
  }
}

// patch (+)= M' points M.
template <const auto& kM, bool kAdd = false>
TORCHMEM_INLINE void reduce(const float* points, Index point_stride, float* patch,
                            Index row_stride) {
  constexpr Index kRow = Index{kM.kCols} * kLanes;
  alignas(Vec) float half[kM.kRows * kRow];
  for (Index row = 0; row < kM.kRows; ++row) {
    reduce_line<kM, false>(points + row * kM.kRows * point_stride, point_stride, half + row * kRow,
                           kLanes);
  }
  for (Index col = 0; col < kRow; col += kLanes) {
    reduce_line<kM, kAdd>(half + col, kRow, patch + col, row_stride);
  }
}

}  // namespace
}  // namespace torchmem::kernels
