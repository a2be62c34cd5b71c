#include "core/convlstm/cpu/filters.h"

#include "core/convlstm/cpu/parallel.h"

namespace torchmem::convlstm::cpu {
namespace {

using kernels::kGates;

// Consecutive rows, or columns, of the weight tensor. Padding has none.
struct Run {
  Index first, count;
};

Run run_within(Index offset, Index start, Index wanted, Index size) {
  return start < size ? Run{offset + start, std::min(wanted, size - start)} : Run{0, 0};
}

// The weight's rows behind `wanted` gate columns, which lie within one vector.
Run weight_rows(const Tiling& t, Index column, Index wanted) {
  const Index vector = column / t.lanes;
  return run_within(vector % kGates * t.shape.hidden, vector / kGates * t.lanes + column % t.lanes,
                    wanted, t.shape.hidden);
}

// The weight's columns behind `wanted` channels, which lie within one vector.
Run weight_columns(const Tiling& t, Index channel, Index wanted) {
  return channel < t.first_x ? run_within(t.shape.inputs, channel, wanted, t.shape.hidden)
                             : run_within(0, channel - t.first_x, wanted, t.shape.inputs);
}

Index weight_row_size(const Tiling& t) {
  return (t.shape.inputs + t.shape.hidden) * t.shape.taps();
}

// Calls visit(offset in the weight, filters, offset in a point's matrix) for each vector of
// filters.
template <class Visit>
void for_each_filter_vector(const Tiling& t, int threads, const Visit& visit) {
  const Index row_size = weight_row_size(t);
  const Index taps = t.shape.taps();
  for_each(threads, t.gate_vectors, t.depth, [&](Index vector, Index channel) {
    const Run rows = weight_rows(t, vector * t.lanes, t.lanes);
    const Run column = weight_columns(t, channel, 1);
    visit(rows.first * row_size + column.first * taps, rows.count * column.count,
          (vector * t.depth + channel) * t.lanes);
  });
}

// Calls visit(offset in (rows, hidden), offset in (h_vectors, rows, lanes)).
template <class Visit>
void for_each_unit(const Tiling& t, Index rows, const Visit& visit) {
  for (Index row = 0; row < rows; ++row) {
    for (Index unit = 0; unit < t.shape.hidden; ++unit) {
      visit(row * t.shape.hidden + unit, (unit / t.lanes * rows + row) * t.lanes + unit % t.lanes);
    }
  }
}

}  // namespace

void expand_filters(const Tiling& t, const float* weight, float* out, int threads) {
  const Index row_size = weight_row_size(t);
  for_each_filter_vector(t, threads, [&](Index source, Index count, Index at) {
    t.transforms.expand_filters(weight + source, row_size, count, out + at, t.filter_stride);
  });
}

void expand_filters_transposed(const Tiling& t, const float* weight, float* out, int threads) {
  const Index row_size = weight_row_size(t);
  const Index taps = t.shape.taps();
  const Index columns = t.gate_vectors * t.lanes;
  for_each(threads, t.vectors, columns, [&](Index vector, Index column) {
    const Run row = weight_rows(t, column, 1);
    const Run channels = weight_columns(t, vector * t.lanes, t.lanes);
    t.transforms.expand_filters(weight + row.first * row_size + channels.first * taps, taps,
                                row.count * channels.count,
                                out + (vector * columns + column) * t.lanes, t.transposed_stride);
  });
}

void reduce_filters(const Tiling& t, const float* transformed, float* weight, int threads) {
  const Index row_size = weight_row_size(t);
  for_each_filter_vector(t, threads, [&](Index target, Index count, Index at) {
    t.transforms.reduce_filters(transformed + at, t.filter_stride, weight + target, row_size,
                                count);
  });
}

void to_blocks(const Tiling& t, const float* by_unit, Index rows, float* blocks) {
  for_each_unit(t, rows, [&](Index unit, Index lane) { blocks[lane] = by_unit[unit]; });
}

void from_blocks(const Tiling& t, const float* blocks, Index rows, float* by_unit) {
  for_each_unit(t, rows, [&](Index unit, Index lane) { by_unit[unit] = blocks[lane]; });
}

}  // namespace torchmem::convlstm::cpu
