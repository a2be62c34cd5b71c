// The vector type of the including file's instruction set, which defines TORCHMEM_LANES and
// TORCHMEM_REGISTERS. Everything in this folder has internal linkage, so the builds never mix.
#pragma once

#include "core/kernels/targets.h"

#define TORCHMEM_INLINE [[gnu::always_inline]] inline

namespace torchmem::kernels {
namespace {

constexpr int kLanes = TORCHMEM_LANES;
constexpr int kRegisters = TORCHMEM_REGISTERS;

using Vec [[gnu::vector_size(4 * kLanes)]] = float;
using Bits [[gnu::vector_size(4 * kLanes)]] = std::uint32_t;

struct [[gnu::packed, gnu::may_alias]] Unaligned {
  Vec value;
};

TORCHMEM_INLINE Vec load(const float* from) {
  return reinterpret_cast<const Unaligned*>(from)->value;
}

TORCHMEM_INLINE void store(float* to, Vec value) {
  reinterpret_cast<Unaligned*>(to)->value = value;
}

// Writes to memory without first reading its line into the cache. `to` is aligned to a vector.
TORCHMEM_INLINE void store_past_cache(float* to, Vec value) {
#if !defined(TORCHMEM_X86)
  store(to, value);
#elif TORCHMEM_LANES == 16
  _mm512_stream_ps(to, value);
#elif TORCHMEM_LANES == 8
  _mm256_stream_ps(to, value);
#else
  _mm_stream_ps(to, value);
#endif
}

inline void flush_writes() {
#if defined(TORCHMEM_X86)
  _mm_sfence();
#endif
}

constexpr Index kCacheLine = 16;  // floats

// Into the second-level cache. The address need not be valid.
TORCHMEM_INLINE void prefetch_far(const void* data) { __builtin_prefetch(data, 0, 2); }

// Also takes the line away from the other cores, which a store would otherwise wait for.
TORCHMEM_INLINE void prefetch_to_write(const void* data) {
#if defined(TORCHMEM_X86) && TORCHMEM_LANES > 4
  // The builtin needs a feature flag that not every processor with AVX2 sets, though all take this.
  asm volatile("prefetchw (%0)" : : "r"(data));
#else
  __builtin_prefetch(data, 1, 2);
#endif
}

TORCHMEM_INLINE Vec splat(float value) { return value - Vec{}; }

// NaN passes through. GCC would spend two instructions on each comparison.
TORCHMEM_INLINE Vec clamp(Vec x, float bound) {
  const Vec high = splat(bound);
#if defined(TORCHMEM_X86) && TORCHMEM_LANES == 16
  return _mm512_maskz_max_ps(0xffff, -high, _mm512_maskz_min_ps(0xffff, high, x));
#elif defined(TORCHMEM_X86) && TORCHMEM_LANES == 8
  return _mm256_max_ps(-high, _mm256_min_ps(high, x));
#elif defined(__aarch64__)
  return vmaxq_f32(-high, vminq_f32(high, x));
#else
  x = x > high ? high : x;
  return x < -high ? -high : x;
#endif
}

// The start of a sum. Adding to minus zero changes no value, so the compiler drops that addition.
TORCHMEM_INLINE Vec empty_sum() { return -Vec{}; }

TORCHMEM_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }

template <int kHalf, int... kLane>
TORCHMEM_INLINE Vec zip(Vec a, Vec b, std::integer_sequence<int, kLane...> /*lanes*/) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, ((kHalf + 2 * (kLane % 2)) * kLanes / 2 + kLane / 2)...);
#else
  return __builtin_shuffle(a, b, Bits{((kHalf + 2 * (kLane % 2)) * kLanes / 2 + kLane / 2)...});
#endif
}

// Alternates the lanes of the low (0) or high (1) halves of `a` and `b`.
template <int kHalf>
TORCHMEM_INLINE Vec zip(Vec a, Vec b) {
  return zip<kHalf>(a, b, std::make_integer_sequence<int, kLanes>{});
}

TORCHMEM_INLINE void transpose(Vec (&rows)[kLanes]) {
  TORCHMEM_UNROLL
  for (int width = 1; width < kLanes; width *= 2) {
    Vec next[kLanes];
    TORCHMEM_UNROLL
    for (int i = 0; i < kLanes; i += 2) {
      next[i] = zip<0>(rows[i / 2], rows[(i + kLanes) / 2]);
      next[i + 1] = zip<1>(rows[i / 2], rows[(i + kLanes) / 2]);
    }
    TORCHMEM_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

// Lanes 0 to 3 of the result are the sums of the lanes of a, b, c and d.
TORCHMEM_INLINE Vec sum_lanes(Vec a, Vec b, Vec c, Vec d) {
  const Vec ac = zip<0>(a, c) + zip<1>(a, c);
  const Vec bd = zip<0>(b, d) + zip<1>(b, d);
  const Vec abcd = zip<0>(ac, bd) + zip<1>(ac, bd);
  using Quad [[gnu::vector_size(16)]] = float;
  Quad parts[kLanes / 4];
  __builtin_memcpy(parts, &abcd, sizeof parts);
  Quad total = parts[0];
  TORCHMEM_UNROLL
  for (int i = 1; i < kLanes / 4; ++i) total += parts[i];
  return Vec{total[0], total[1], total[2], total[3]};
}

}  // namespace
}  // namespace torchmem::kernels
