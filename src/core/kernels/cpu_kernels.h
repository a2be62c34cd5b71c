// The float32 CPU kernels: raw pointers in, no framework, no threads, no allocation.
//
// simd/ holds their one source, which is compiled once for each instruction set. Strides count
// floats. A "vector" is `CpuKernels::lanes` consecutive floats.
#pragma once

#include <cstdint>
#include <vector>

#include "core/kernels/cells/spec.h"

namespace torchmem::kernels {

using Index = std::int64_t;

// Memory that the caller needs next, to be drawn into the cache while the multipliers are busy.
struct Ahead {
  const float* data = nullptr;
  Index size = 0;
};

inline constexpr int kAheadRanges = 3;

// Element (i, j) is at data[i * row + j * col].
template <class Float>
struct Strided {
  Float* data;
  Index row, col;
};

// How a product's matrices lie in memory. Each form fixes some strides, so that the innermost loop
// has a register for all of the others.
enum class Form : std::uint8_t {
  kByRows,     // a.col is 1, and b.row and c.col are a vector
  kByColumns,  // a.row is 1, and b.col is a vector
  kShifted,    // as kByRows, but b.col is a vector, and b_offsets[k] replaces k * b.row
};

// C (+)= A B. The elements of A are floats, and those of B and C are vectors.
struct Gemm {
  Form form;
  Index rows, vectors, depth;
  Strided<const float> a, b;
  Strided<float> c;  // overlaps neither A nor B
  bool accumulate = false;
  Ahead ahead[kAheadRanges] = {};
  const Index* b_offsets = nullptr;  // these make the product a convolution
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
  float* tape;             // [vectors][the cell's values][lanes]; forward accepts null
  const float* peepholes;  // [kPeepholes][lanes], or null
  float* dpeepholes;       // the same layout; backward adds to it
  const float* h_before;   // for backward, where the cell carries its output; null for zeros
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
  float* tape;             // [the cell's values][hidden]; forward accepts null
  const float* h_before;   // as in PlaneGates
};

// How torch's arrays hold their values. The kernels' own are always float32.
enum class Format : std::uint8_t { kFloat16, kBFloat16, kFloat32 };
inline constexpr int kFormats = 3;

// Rows of `cols` values: dense ones of torch's, and padded ones of the kernels'.
struct Rows {
  void* dense;
  float* padded;
  Index rows, cols, pitch;
};

// A stretch of up to `lanes` dense planes, and the image that holds one vector for each pixel.
struct Interleave {
  void* planes;  // [channels][plane], from the first pixel on
  Index channels, plane, pixels;
  float* image;
  const Index* offsets;  // where each pixel's vector lies in `image`
};

// The ways into and out of one format.
struct Transfers {
  void (*read_rows)(const Rows&, bool add);
  void (*write_rows)(const Rows&);
  void (*interleave)(const Interleave&, bool add);
  void (*deinterleave)(const Interleave&);
  // NaN if any value is.
  float (*largest_magnitude)(const void* values, Index count);
};

// The gates of one Winograd tile, for one vector of hidden units.
struct TileGates {
  Index units;       // in this vector
  Index rows, cols;  // the part of the tile that lies on the grid
  // [row][col][kColumns * lanes], of which each gate takes `units` floats. Forward reads it and
  // spoils it, and backward writes the gradients.
  float* z;
  Index z_row;
  const float* bias;  // like one pixel of `z`; forward only
  float* h;           // a vector for each pixel; forward writes h; backward reads dh
  float* c;           // the same layout; forward updates c; backward updates dc
  Index row_stride, col_stride;
  float* tape;             // [rows][cols][the cell's values][lanes]; forward accepts null
  bool bypass_cache;       // the tape will not be read for a long time; see `flush_writes`
  const float* peepholes;  // [kPeepholes][lanes], or null
  float* dpeepholes;       // the same layout; backward adds to it
  const float* h_before;   // laid out like `h`, and else as in PlaneGates
};

// One cell's equations, in each layout.
struct GateFunctions {
  void (*plane_forward)(const CellSpec&, const PlaneGates&);
  void (*plane_backward)(const CellSpec&, const PlaneGates&);
  void (*row_forward)(const CellSpec&, const RowGates&);
  void (*row_backward)(const CellSpec&, const RowGates&);
  void (*tile_forward)(const CellSpec&, const TileGates&);
  void (*tile_backward)(const CellSpec&, const TileGates&);
};

inline constexpr Index kMostLanes = 16;
// The most that a transform has along one axis, and the most vectors that it takes at once.
inline constexpr Index kMostPoints = 10;
inline constexpr Index kMostTile = 8;
inline constexpr Index kMostTaps = 7;
inline constexpr Index kMostVectors = 4;
// The floats that hold a patch between the passes along its two axes.
inline constexpr Index kHalfwaySize = kMostVectors * kMostPoints * kMostPoints * kMostLanes;

// Lines of vectors, for each of several vectors of channels.
struct Lines {
  float* data;
  Index along, across, vector_stride;  // within a line, between lines, and between channels
  Index count, vectors;
  Index lead;  // the caller goes on this far ahead, so that is fetched; 0 for nothing
};

// One matrix, applied to every line of a patch: as the first of its two passes, or as the second.
struct LineTransform {
  Index from, to;  // the length of a line
  void (*first)(const Lines& in, float* halfway);
  void (*second)(const float* halfway, const Lines& out);
};

// The transforms of Winograd's F(tile, kernel) along one axis. "Expanding" takes a line to
// `points` values, and "reducing" is its adjoint.
struct AxisTransforms {
  Index tile, kernel, points;
  Index sum_point;  // the point at which an expanded output holds the sum of its pixels
  LineTransform expand_input, reduce_input;  // reducing adds to what is there
  LineTransform expand_filter, reduce_filter;
  LineTransform expand_output, reduce_output;
};

inline constexpr int kAxisVariants = 11;

struct CpuKernels {
  const char* isa;
  Index lanes;
  void (*gemm)(const Gemm&);
  void (*dot_products)(const DotProducts&);
  const GateFunctions& (*gates)(const CellSpec&);
  // Multiplies `values` by `factors`.
  void (*multiply)(float* values, const float* factors, Index vectors);
  // Lets other threads see what this one has written past the cache.
  void (*flush_writes)();
  void (*copy_rows)(const float* from, Index from_row, float* to, Index to_row, Index rows,
                    Index cols, bool add);
  Transfers transfers[kFormats];
  AxisTransforms axes[kAxisVariants];  // the first is F(1, 1), which changes nothing
};

// The builds that this processor can run, fastest first. The last is always "portable".
const std::vector<const CpuKernels*>& supported_kernels();

}  // namespace torchmem::kernels
