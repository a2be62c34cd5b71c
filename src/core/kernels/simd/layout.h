// Moves data between torch's dense planes and the kernels' padded layouts.
#pragma once

#include "core/kernels/simd/formats.h"

namespace torchmem::kernels {
namespace {

template <class From, class To>
TORCHMEM_INLINE void convert_rows(const typename From::Element* from, Index from_row,
                                  typename To::Element* to, Index to_row, Index rows, Index cols,
                                  bool add) {
  for (Index row = 0; row < rows; ++row, from += from_row, to += to_row) {
    if (cols < kLanes) {
      for (Index col = 0; col < cols; ++col) {
        const float value = From::read_one(from + col);
        To::write_one(to + col, add ? To::read_one(to + col) + value : value);
      }
      continue;
    }
    // The last vector may overlap the one before it, so it is computed before anything is stored.
    const Index last = cols - kLanes;
    const Vec tail = add ? To::read(to + last) + From::read(from + last) : From::read(from + last);
    for (Index col = 0; col < last; col += kLanes) {
      const Vec value = From::read(from + col);
      To::write(to + col, add ? To::read(to + col) + value : value);
    }
    To::write(to + last, tail);
  }
}

inline void copy_rows(const float* from, Index from_row, float* to, Index to_row, Index rows,
                      Index cols, bool add) {
  convert_rows<Float32, Float32>(from, from_row, to, to_row, rows, cols, add);
}

// Each plane is a stream of its own, and too short for the processor to find in time.
constexpr Index kPlaneLead = 4 * kCacheLine;

template <class Stored>
struct TransfersOf {
  using Element = typename Stored::Element;

  static void read_rows(const Rows& job, bool add) {
    convert_rows<Stored, Float32>(static_cast<const Element*>(job.dense), job.cols, job.padded,
                                  job.pitch, job.rows, job.cols, add);
  }

  static void write_rows(const Rows& job) {
    convert_rows<Float32, Stored>(job.padded, job.pitch, static_cast<Element*>(job.dense), job.cols,
                                  job.rows, job.cols, false);
  }

  // Lanes past `job.channels` become zero.
  static void interleave(const Interleave& job, bool add) {
    const auto [data, channels, plane, pixels, image, offsets] = job;
    const auto* planes = static_cast<const Element*>(data);
    Index pixel = 0;
    for (; pixel + kLanes <= pixels; pixel += kLanes) {
      Vec block[kLanes];
      TORCHMEM_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        block[i] = Vec{};
        if (i >= channels) continue;
        prefetch_far(planes + i * plane + pixel + kPlaneLead);
        block[i] = Stored::read(planes + i * plane + pixel);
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
      for (Index i = 0; i < channels; ++i) to[i] += Stored::read_one(planes + i * plane + pixel);
    }
  }

  static void deinterleave(const Interleave& job) {
    const auto [data, channels, plane, pixels, image, offsets] = job;
    auto* planes = static_cast<Element*>(data);
    Index pixel = 0;
    for (; pixel + kLanes <= pixels; pixel += kLanes) {
      Vec block[kLanes];
      TORCHMEM_UNROLL
      for (int i = 0; i < kLanes; ++i) block[i] = load(image + offsets[pixel + i]);
      transpose(block);
      TORCHMEM_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i >= channels) continue;
        prefetch_to_write(planes + i * plane + pixel + kPlaneLead);
        Stored::write(planes + i * plane + pixel, block[i]);
      }
    }
    for (; pixel < pixels; ++pixel) {
      const float* from = image + offsets[pixel];
      for (Index i = 0; i < channels; ++i) Stored::write_one(planes + i * plane + pixel, from[i]);
    }
  }

  // Without their signs, floats are ordered as their bits are, with NaN last.
  static float largest_magnitude(const void* data, Index count) {
    const auto* values = static_cast<const Element*>(data);
    Bits largest{};
    const auto include = [&](Bits sizes) { largest = sizes > largest ? sizes : largest; };
    Index i = 0;
    for (; i + kLanes <= count; i += kLanes) include(magnitude(Stored::read(values + i)));
    for (; i < count; ++i) include(magnitude(splat(Stored::read_one(values + i))));
    int top = 0;
    for (int lane = 1; lane < kLanes; ++lane) top = largest[lane] > largest[top] ? lane : top;
    return Vec(largest)[top];
  }

  static constexpr Transfers table() {
    return {read_rows, write_rows, interleave, deinterleave, largest_magnitude};
  }
};

}  // namespace
}  // namespace torchmem::kernels
