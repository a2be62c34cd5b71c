// The float32 CPU kernels: raw pointers in, no framework, no threads, no allocation.
//
// simd/ holds their one source, which is compiled once for each instruction set. Strides count
// floats. A "vector" is `CpuKernels::lanes` consecutive floats.
#pragma once

#include <cstdint>
#include <vector>

namespace torchmem::kernels {

using Index = std::int64_t;

// Memory that the caller needs next, to be drawn into the cache while the multipliers are busy.
struct Ahead {
  const float* data = nullptr;
  Index size = 0;
};

// C (+)= A B, with A read one float at a time and B and C one vector at a time.
struct Gemm {
  Index rows, vectors, depth;
  const float* a;  // A(r, k) = a[r * a_row + k * a_depth]
  Index a_row, a_depth;
  const float* b;  // B(k, v) = b[k * b_depth + v * b_vector]
  Index b_depth, b_vector;
  float* c;  // C(r, v) = c[r * c_row + v * c_vector]; overlaps neither A nor B
  Index c_row, c_vector;
  bool accumulate = false;
  const Index* b_offsets = nullptr;  // replaces k * b_depth, which makes the product a convolution
  Ahead ahead[2] = {};
};

// C(r, k) += the dot product of A's row r and B's row k. `rows` is a multiple of four.
struct DotProducts {
  Index rows, columns, vectors;
  const float* a;  // row r starts at a[r * a_row]
  Index a_row;
  const float* b;  // row k starts at b[b_offsets[k]]
  const Index* b_offsets;
  float* c;  // C(r, k) = c[r * c_row + k]
  Index c_row;
};

// One hidden unit's planes, `vectors` long, with pixels across the lanes.
struct PlaneGates {
  Index vectors;
  const float* mask;  // 1 on the grid, 0 in the padding between its rows
  float* z;           // four planes: read by forward, their gradients written by backward
  Index z_gate;
  float* h;                // forward writes h; backward reads dh
  float* c;                // forward updates c; backward updates dc
  float* tape;             // [vectors][kTapeValues][lanes]; forward accepts null
  const float* peepholes;  // [kPeepholes][lanes], or null
  float* dpeepholes;       // the same layout; backward adds to it
};

// One pixel's gates, with `hidden` floats for each gate.
struct RowGates {
  Index hidden;
  float* z;                // four gates: read by forward, their gradients written by backward
  const float* addend;     // or null: forward adds it to z, backward to dh
  const float* bias;       // or null; forward only
  const float* peepholes;  // or null
  float* h;                // forward writes h; backward reads dh
  float* c;                // forward updates c; backward updates dc
  float* tape;             // [kTapeValues][hidden]; forward accepts null
};

// Up to `lanes` dense planes, and the image that holds one vector for each of their pixels.
struct Interleave {
  float* planes;  // [channels][pixels]
  Index channels, pixels;
  float* image;
  const Index* offsets;  // where each pixel's vector lies in `image`
};

// One Winograd tile's gates, with hidden units across the lanes.
struct TileGates {
  Index blocks;      // vectors of hidden units
  Index rows, cols;  // the part of the tile that lies on the grid
  float* products;   // [points][blocks][kGates][lanes]: read by forward, written by backward
  Index point_stride;
  const float* bias;  // [blocks][kGates][lanes]; forward only
  float* h;           // [blocks][row][col][lanes]; forward writes h; backward reads dh
  float* c;           // the same layout; forward updates c; backward updates dc
  Index block_stride, row_stride;
  float* tape;             // [blocks][tile][tile][kTapeValues][lanes]; forward accepts null
  const float* peepholes;  // [blocks][kPeepholes][lanes], or null
  float* dpeepholes;       // the same layout; backward adds to it
};

// The transforms of Winograd's F(tile x tile, kernel x kernel). "Expanding" takes a patch to
// `points` vectors, `point_stride` apart; "reducing" is its adjoint.
struct WinogradKernels {
  Index kernel, tile, points;
  Index sum_point;  // the point at which an expanded tile holds the sum of its pixels
  void (*expand_input)(const float* image, Index row_stride, float* out, Index point_stride);
  void (*reduce_input)(const float* in, Index point_stride, float* image,
                       Index row_stride);  // adds
  // These two move `count` filters, `filter_stride` apart, to and from the lanes.
  void (*expand_filters)(const float* filters, Index filter_stride, Index count, float* out,
                         Index point_stride);
  void (*reduce_filters)(const float* in, Index point_stride, float* filters, Index filter_stride,
                         Index count);
  void (*forward)(const TileGates&);
  void (*backward)(const TileGates&);
};

inline constexpr int kWinogradVariants = 4;

struct CpuKernels {
  const char* isa;
  Index lanes;
  void (*gemm)(const Gemm&);
  void (*dot_products)(const DotProducts&);
  void (*plane_forward)(const PlaneGates&);
  void (*plane_backward)(const PlaneGates&);
  void (*row_forward)(const RowGates&);
  void (*row_backward)(const RowGates&);
  void (*copy_rows)(const float* from, Index from_row, float* to, Index to_row, Index rows,
                    Index cols, bool add);
  // False if any magnitude is above `bound`, or NaN.
  bool (*all_within)(const float* values, Index count, float bound);
  void (*interleave)(const Interleave&, bool add);
  void (*deinterleave)(const Interleave&);
  WinogradKernels winograd[kWinogradVariants];
};

// The builds that this processor can run, fastest first. The last is always "portable".
const std::vector<const CpuKernels*>& supported_kernels();

}  // namespace torchmem::kernels
