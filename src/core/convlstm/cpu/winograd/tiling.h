// How Winograd's algorithm cuts a layer up, and lays it out in memory.
//
// A grid has slices, rows and columns, of which a lower rank leaves the first ones single. Rows and
// columns each have a transform of their own. A kernel that is longer than the transform's is cut
// into pieces, and the patches of all pieces are further channels of one product. Slices are never
// transformed, so there each tap is a piece.
//
// An image holds one vector of channels for each pixel of a padded grid. A product's rows are h's
// channels for each piece, and then x's. Its columns come in blocks: the four of one vector of
// hidden units. Where some of the cell's columns read only x or only h, each of the four has a
// stretch of its own instead, so that the products can leave out the zeros. A last vector with
// fewer units than lanes is always a block.
#pragma once

#include "core/convlstm/shape.h"
#include "core/kernels/cpu_kernels.h"

namespace torchmem::convlstm::cpu::winograd {

// One axis in tiles. Under dilation a tile's cells lie that far apart, and tiles interleave.
struct Cut {
  Axis axis;
  const kernels::AxisTransforms* transforms;

  Index pieces() const { return ceil_div(axis.kernel, transforms->kernel); }
  Index period() const { return transforms->tile * axis.dilation; }
  Index tiles() const {
    return axis.size / period() * axis.dilation + std::min(axis.dilation, axis.size % period());
  }
  Index start(Index tile) const { return tile / axis.dilation * period() + tile % axis.dilation; }
  Index cells(Index tile) const {
    return std::min(transforms->tile, ceil_div(axis.size - start(tile), axis.dilation));
  }
  // From the first cell that a tile reads to the last.
  Index reach() const {
    return (transforms->tile + pieces() * transforms->kernel - 2) * axis.dilation;
  }
  Index padded_size() const { return start(tiles() - 1) + reach() + 1; }
  // No tile reads a cell of one that is further away than this.
  Index overlap() const { return reach() / period() * axis.dilation; }
};

struct Tile {
  Index offset;  // of its padded patch, in an image
  Index rows, cols;
  Index pixels_before;
};

// A rectangle of vectors, for each of several vectors of channels.
struct Patch {
  float* data;
  Index row, col, vector;  // strides
  Index lead = 0;          // as in kernels::Lines
};

struct Stretch {
  Index first, vectors;
  bool reads_x, reads_h;
  double from = 0, to = 0;  // its part of the multiplications of all stretches, within 0 to 1
};

using Transform = kernels::LineTransform kernels::AxisTransforms::*;

struct Tiling {
  Tiling(const LayerShape& layer, const kernels::CpuKernels& cpu,
         const kernels::AxisTransforms& for_rows, const kernels::AxisTransforms& for_cols);

  // An odd number of vectors keeps strided rows out of each other's cache sets.
  Index staggered(Index vectors) const { return (vectors | 1) * lanes; }
  // The hidden units of a block.
  Index units(Index block) const { return std::min(lanes, shape.hidden - block * lanes); }
  // Where a vector of hidden units has its first column, and how far apart its vectors of columns
  // lie.
  Index first_column(Index block) const {
    return block * (block < full_vectors ? unit_stride : kernels::kColumns * lanes);
  }
  Index vector_stride(Index block) const { return block < full_vectors ? column_stride : lanes; }

  // Neighbouring vectors of columns that read the same inputs.
  std::vector<Stretch> list_stretches() const;

  // The layer's own axes' strides in an image.
  std::vector<Index> grid_strides() const;
  std::vector<Tile> list_tiles() const;
  std::vector<Index> pixel_offsets() const;  // in an image
  std::vector<Index> piece_offsets() const;  // from a tile's patch

  // Applies a transform along both axes, to at most kernels::kMostVectors vectors of channels.
  void apply(Transform transform, const Patch& from, const Patch& to, Index vectors) const;

  const LayerShape shape;
  const kernels::CpuKernels& kernels;
  const Cut slices, rows, cols;

  const Index lanes = kernels.lanes;
  const Index points = rows.transforms->points * cols.transforms->points;
  const Index sum_point =
      rows.transforms->sum_point * cols.transforms->points + cols.transforms->sum_point;
  const Index pieces = slices.pieces() * rows.pieces() * cols.pieces();
  const Index tiles = slices.tiles() * rows.tiles() * cols.tiles();
  // As Cut::overlap(), in the order of list_tiles().
  const Index overlap =
      (slices.overlap() * rows.tiles() + rows.overlap()) * cols.tiles() + cols.overlap();

  const Index h_vectors = ceil_div(shape.hidden, lanes);
  const Index x_vectors = ceil_div(shape.inputs, lanes);
  const Index columns = kernels::kColumns * shape.hidden;
  const Index gate_vectors = ceil_div(columns, lanes);
  const Index first_x = pieces * shape.hidden;
  const Index depth = first_x + pieces * shape.inputs;
  const Index depth_vectors = ceil_div(depth, lanes);
  const Index pixel_tape = h_vectors * shape.traits().tape_values * lanes;
  // From one full vector of hidden units to the next, and from one of its columns to the next.
  const Index full_vectors = shape.hidden / lanes;
  const Index unit_stride = shape.traits().is_dense() ? kernels::kColumns * lanes : lanes;
  const Index column_stride = shape.traits().is_dense() ? lanes : full_vectors * lanes;

  const Index pitch = cols.padded_size() * lanes;
  const Index slice = rows.padded_size() * pitch;
  const Index image = staggered(slices.padded_size() * slice / lanes);
  // The grid's first pixel.
  const Index origin =
      slices.axis.before() * slice + rows.axis.before() * pitch + cols.axis.before() * lanes;
  // Between the cells of a tile.
  const Index row_stride = rows.axis.dilation * pitch;
  const Index col_stride = cols.axis.dilation * lanes;
  const Index tile_step = cols.period() * lanes;  // to a tile that comes soon after

  // From one point's matrix to the next: [gate_vectors][depth][lanes], and its transpose,
  // [depth_vectors][columns][lanes].
  const Index filter_stride = staggered(gate_vectors * depth);
  const Index transposed_stride = staggered(depth_vectors * columns);
};

}  // namespace torchmem::convlstm::cpu::winograd
