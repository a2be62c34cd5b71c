// Winograd tiles with channels across the lanes. The gates run between a tile's transform and
// memory, so their pre-activations never leave the first-level cache.
#pragma once

#include "core/kernels/simd/cook_toom.h"
#include "core/kernels/simd/gates.h"

namespace torchmem::kernels {
namespace {

struct EveryLane {
  TORCHMEM_INLINE Vec operator()(Vec value) const { return value; }
};

template <class Float>
TORCHMEM_INLINE Float* of_block(Float* peepholes, Index block) {
  return peepholes != nullptr ? peepholes + block * kPeepholes * kLanes : nullptr;
}

template <int kTile, int kKernel>
struct Tiles {
  using Matrices = CookToom<kTile, kKernel>;
  static constexpr Index kPoints = Index{Matrices::kSize} * Matrices::kSize;
  static constexpr Index kTaps = Index{kKernel} * kKernel;
  static constexpr Index kPixels = Index{kTile} * kTile;
  static constexpr Index kTileRow = Index{kTile} * kLanes;
  static constexpr Index kFilterRow = Index{kKernel} * kLanes;

  static void expand_input(const float* image, Index row_stride, float* out, Index point_stride) {
    expand<Matrices::kInput>(image, row_stride, out, point_stride);
  }

  static void reduce_input(const float* in, Index point_stride, float* image, Index row_stride) {
    reduce<Matrices::kInput, true>(in, point_stride, image, row_stride);
  }

  static void expand_filters(const float* filters, Index filter_stride, Index count, float* out,
                             Index point_stride) {
    alignas(Vec) float patch[kTaps * kLanes];
    for (Index lane = 0; lane < kLanes; ++lane) {
      for (Index tap = 0; tap < kTaps; ++tap) {
        patch[tap * kLanes + lane] = lane < count ? filters[lane * filter_stride + tap] : 0;
      }
    }
    expand<Matrices::kFilter>(patch, kFilterRow, out, point_stride);
  }

  static void reduce_filters(const float* in, Index point_stride, float* filters,
                             Index filter_stride, Index count) {
    alignas(Vec) float patch[kTaps * kLanes];
    reduce<Matrices::kFilter>(in, point_stride, patch, kFilterRow);
    for (Index lane = 0; lane < count; ++lane) {
      for (Index tap = 0; tap < kTaps; ++tap) {
        filters[lane * filter_stride + tap] = patch[tap * kLanes + lane];
      }
    }
  }

  // A block's products lie far apart, where no hardware prefetcher finds them, so each pixel's
  // turn fetches its share of the points.
  TORCHMEM_INLINE static void prefetch_products(const float* block, Index point_stride,
                                                Index pixel) {
    constexpr Index kShare = (kPoints + kPixels - 1) / kPixels;
    for (Index point = pixel * kShare; point < smaller((pixel + 1) * kShare, kPoints); ++point) {
      TORCHMEM_UNROLL
      for (Index at = 0; at < Index{kGates} * kLanes; at += kCacheLine) {
        prefetch_far(block + point * point_stride + at);
      }
    }
  }

  TORCHMEM_INLINE static void prefetch_tape(const float* entry) {
    constexpr Index kDistance = 2048;
    TORCHMEM_UNROLL
    for (Index at = 0; at < kTapeEntry; at += kCacheLine) prefetch_far(entry + kDistance + at);
  }

  static void forward(const TileGates& tile) {
    const TileGates t = tile;  // a copy, which the stores below cannot alias
    for (Index block = 0; block < t.blocks; ++block) {
      alignas(Vec) float z[kGates][kPixels * kLanes];
      Vec bias[kGates];
      for (Index gate = 0; gate < kGates; ++gate) {
        const Index column = (block * kGates + gate) * kLanes;
        reduce<Matrices::kOutput>(t.products + column, t.point_stride, z[gate], kTileRow);
        bias[gate] = load(t.bias + column);
      }
      for (Index row = 0; row < t.rows; ++row) {
        for (Index col = 0; col < t.cols; ++col) {
          const Index pixel = row * kTile + col;
          const Index in = pixel * kLanes;
          const Index at = block * t.block_stride + row * t.row_stride + col * kLanes;
          const Gates<VecMath> gates{load(z[0] + in) + bias[0], load(z[1] + in) + bias[1],
                                     load(z[2] + in) + bias[2], load(z[3] + in) + bias[3]};
          float* entry =
              t.tape != nullptr ? t.tape + (block * kPixels + pixel) * kTapeEntry : nullptr;
          prefetch_products(t.products + (block + 1) * kGates * kLanes, t.point_stride, pixel);
          if (entry != nullptr) prefetch_tape(entry);
          store(t.h + at, advance_cell(gates, of_block(t.peepholes, block), t.c + at, entry));
        }
      }
    }
  }

  static void backward(const TileGates& tile) {
    const TileGates t = tile;
    alignas(Vec) float dz[kGates][kPixels * kLanes];
    if (t.rows * t.cols < kPixels) __builtin_memset(dz, 0, sizeof dz);
    for (Index block = 0; block < t.blocks; ++block) {
      for (Index row = 0; row < t.rows; ++row) {
        for (Index col = 0; col < t.cols; ++col) {
          const Index pixel = row * kTile + col;
          const Index at = block * t.block_stride + row * t.row_stride + col * kLanes;
          const float* entry = t.tape + (block * kPixels + pixel) * kTapeEntry;
          prefetch_products(t.products + (block + 1) * kGates * kLanes, t.point_stride, pixel);
          prefetch_tape(entry);
          const Gates<VecMath> grad =
              rewind_cell(entry, of_block(t.peepholes, block), load(t.h + at), t.c + at,
                          of_block(t.dpeepholes, block), EveryLane{});
          store(dz[0] + pixel * kLanes, grad.i);
          store(dz[1] + pixel * kLanes, grad.f);
          store(dz[2] + pixel * kLanes, grad.o);
          store(dz[3] + pixel * kLanes, grad.g);
        }
      }
      for (Index gate = 0; gate < kGates; ++gate) {
        expand<Matrices::kOutput>(dz[gate], kTileRow, t.products + (block * kGates + gate) * kLanes,
                                  t.point_stride);
      }
    }
  }

  static constexpr WinogradKernels table() {
    return {kKernel,      kTile,        kPoints,        (Matrices::kSize + 1) % kPoints,
            expand_input, reduce_input, expand_filters, reduce_filters,
            forward,      backward};
  }
};

}  // namespace
}  // namespace torchmem::kernels
