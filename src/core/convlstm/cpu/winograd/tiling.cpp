#include "core/convlstm/cpu/winograd/tiling.h"

namespace torchmem::convlstm::cpu::winograd {
namespace {

constexpr std::size_t kMostAxes = 3;

Axis axis_of(const LayerShape& shape, std::size_t index) {
  const std::size_t missing = kMostAxes - shape.axes.size();
  return index < missing ? Axis{} : shape.axes[index - missing];
}

// `first` plus each whole multiple of each step that is below its count, the last running fastest.
std::vector<Index> lattice(Index first, const Index (&counts)[kMostAxes],
                           const Index (&steps)[kMostAxes]) {
  std::vector<Index> offsets(counts[0] * counts[1] * counts[2]);
  Index* next = offsets.data();
  for (Index i = 0; i < counts[0]; ++i) {
    for (Index j = 0; j < counts[1]; ++j) {
      for (Index k = 0; k < counts[2]; ++k) {
        *next++ = first + i * steps[0] + j * steps[1] + k * steps[2];
      }
    }
  }
  return offsets;
}

}  // namespace

Tiling::Tiling(const LayerShape& layer, const kernels::CpuKernels& cpu,
               const kernels::AxisTransforms& for_rows, const kernels::AxisTransforms& for_cols)
    : shape(layer),
      kernels(cpu),
      slices{axis_of(layer, 0), &cpu.axes[0]},
      rows{axis_of(layer, 1), &for_rows},
      cols{axis_of(layer, 2), &for_cols} {}

std::vector<Stretch> Tiling::list_stretches() const {
  std::vector<Stretch> all;
  Index next = 0;
  const auto add = [&](Index vectors, bool reads_x, bool reads_h) {
    if (vectors == 0) return;
    if (all.empty() || all.back().reads_x != reads_x || all.back().reads_h != reads_h) {
      all.push_back({next, 0, reads_x, reads_h});
    }
    all.back().vectors += vectors;
    next += vectors;
  };
  for (const kernels::Column& column : shape.traits().layout) {
    add(full_vectors, column.reads_x, column.reads_h);
  }
  add(gate_vectors - next, true, true);

  double total = 0;
  for (Stretch& stretch : all) {
    const Index channels =
        (stretch.reads_x ? shape.inputs : 0) + (stretch.reads_h ? shape.hidden : 0);
    stretch.from = total;
    stretch.to = total += static_cast<double>(stretch.vectors * channels);
  }
  for (Stretch& stretch : all) {
    stretch.from /= total;
    stretch.to /= total;
  }
  return all;
}

std::vector<Index> Tiling::grid_strides() const {
  const std::vector<Index> all{slice, pitch, lanes};
  return {all.end() - static_cast<Index>(shape.axes.size()), all.end()};
}

std::vector<Tile> Tiling::list_tiles() const {
  std::vector<Tile> all;
  all.reserve(tiles);
  Index pixels = 0;
  for (Index i = 0; i < slices.tiles(); ++i) {
    for (Index j = 0; j < rows.tiles(); ++j) {
      for (Index k = 0; k < cols.tiles(); ++k) {
        all.push_back({slices.start(i) * slice + rows.start(j) * pitch + cols.start(k) * lanes,
                       rows.cells(j), cols.cells(k), pixels});
        pixels += all.back().rows * all.back().cols;
      }
    }
  }
  return all;
}

std::vector<Index> Tiling::pixel_offsets() const {
  return lattice(origin, {slices.axis.size, rows.axis.size, cols.axis.size}, {slice, pitch, lanes});
}

std::vector<Index> Tiling::piece_offsets() const {
  return lattice(0, {slices.pieces(), rows.pieces(), cols.pieces()},
                 {slices.axis.dilation * slice, rows.transforms->kernel * row_stride,
                  cols.transforms->kernel * col_stride});
}

void Tiling::apply(Transform transform, const Patch& from, const Patch& to, Index vectors) const {
  if (points == 1) {
    return kernels.copy_rows(from.data, from.vector, to.data, to.vector, vectors, lanes,
                             transform == &kernels::AxisTransforms::reduce_input);
  }
  alignas(64) float halfway[kernels::kHalfwaySize];
  const kernels::LineTransform& along_row = cols.transforms->*transform;
  const kernels::LineTransform& along_col = rows.transforms->*transform;
  along_row.first({from.data, from.col, from.row, from.vector, along_col.from, vectors, from.lead},
                  halfway);
  along_col.second(halfway, {to.data, to.row, to.col, to.vector, along_row.to, vectors, to.lead});
}

}  // namespace torchmem::convlstm::cpu::winograd
