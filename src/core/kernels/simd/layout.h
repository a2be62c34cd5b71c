// Moves data between torch's dense planes and the kernels' padded layouts.
#pragma once

#include "core/kernels/simd/vec.h"

namespace torchmem::kernels {
namespace {

inline void copy_rows(const float* from, Index from_row, float* to, Index to_row, Index rows,
                      Index cols, bool add) {
  for (Index row = 0; row < rows; ++row, from += from_row, to += to_row) {
    if (cols < kLanes) {
      for (Index col = 0; col < cols; ++col) to[col] = add ? to[col] + from[col] : from[col];
      continue;
    }
    // The last vector may overlap the one before it, so it is computed before anything is stored.
    const Index last = cols - kLanes;
    const Vec tail = add ? load(to + last) + load(from + last) : load(from + last);
    for (Index col = 0; col < last; col += kLanes) {
      store(to + col, add ? load(to + col) + load(from + col) : load(from + col));
    }
    store(to + last, tail);
  }
}

// Without their signs, floats are ordered as their bits are, with NaN last. So this difference has
// its top bit set just in the lanes that are out of bounds.
TORCHMEM_INLINE Bits excess(Vec values, float bound) {
  return Bits(splat(bound)) - (Bits(values) << 1 >> 1);
}

inline bool all_within(const float* values, Index count, float bound) {
  Bits found{};
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) found |= excess(load(values + i), bound);
  for (; i < count; ++i) found |= excess(splat(values[i]), bound);
  std::uint32_t any = 0;
  for (int lane = 0; lane < kLanes; ++lane) any |= found[lane];
  return any >> 31 == 0;
}

// Lanes past `job.channels` become zero.
inline void interleave(const Interleave& job, bool add) {
  const auto [planes, channels, pixels, image, offsets] = job;
  Index pixel = 0;
  for (; pixel + kLanes <= pixels; pixel += kLanes) {
    Vec block[kLanes];
    TORCHMEM_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      block[i] = i < channels ? load(planes + i * pixels + pixel) : Vec{};
    }
    transpose(block);
    TORCHMEM_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      float* to = image + offsets[pixel + i];
      store(to, add ? load(to) + block[i] : block[i]);
    }
  }
  for (; pixel < pixels; ++pixel) {
    float* to = image + offsets[pixel];
    if (!add) store(to, Vec{});
    for (Index i = 0; i < channels; ++i) to[i] += planes[i * pixels + pixel];
  }
}

inline void deinterleave(const Interleave& job) {
  const auto [planes, channels, pixels, image, offsets] = job;
  Index pixel = 0;
  for (; pixel + kLanes <= pixels; pixel += kLanes) {
    Vec block[kLanes];
    TORCHMEM_UNROLL
    for (int i = 0; i < kLanes; ++i) block[i] = load(image + offsets[pixel + i]);
    transpose(block);
    TORCHMEM_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i < channels) store(planes + i * pixels + pixel, block[i]);
    }
  }
  for (; pixel < pixels; ++pixel) {
    for (Index i = 0; i < channels; ++i) planes[i * pixels + pixel] = image[offsets[pixel] + i];
  }
}

}  // namespace
}  // namespace torchmem::kernels
