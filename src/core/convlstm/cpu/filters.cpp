#include "core/convlstm/cpu/filters.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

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

}  // namespace

Buffer expand_filters(const Tiling& t, const at::Tensor& weight, int threads) {
  const at::Tensor dense = weight.contiguous();
  const auto* from = dense.const_data_ptr<float>();
  const Index row_size = weight_row_size(t);
  Buffer out(t.points * t.filter_stride);
  for_each_filter_vector(t, threads, [&](Index source, Index count, Index at) {
    t.transforms.expand_filters(from + source, row_size, count, out.data() + at, t.filter_stride);
  });
  return out;
}

Buffer expand_filters_transposed(const Tiling& t, const at::Tensor& weight, int threads) {
  const at::Tensor dense = weight.contiguous();
  const auto* from = dense.const_data_ptr<float>();
  const Index row_size = weight_row_size(t);
  const Index taps = t.shape.taps();
  const Index columns = t.gate_vectors * t.lanes;
  Buffer out(t.points * t.transposed_stride);
  for_each(threads, t.vectors, columns, [&](Index vector, Index column) {
    const Run row = weight_rows(t, column, 1);
    const Run channels = weight_columns(t, vector * t.lanes, t.lanes);
    t.transforms.expand_filters(
        from + row.first * row_size + channels.first * taps, taps, row.count * channels.count,
        out.data() + (vector * columns + column) * t.lanes, t.transposed_stride);
  });
  return out;
}

at::Tensor reduce_filters(const Tiling& t, const at::Tensor& transformed, int threads) {
  at::Tensor weight = at::empty(
      t.shape.with_kernel({kGates * t.shape.hidden, t.shape.inputs + t.shape.hidden}), at::kFloat);
  auto* to = weight.data_ptr<float>();
  const auto* from = transformed.const_data_ptr<float>();
  const Index row_size = weight_row_size(t);
  for_each_filter_vector(t, threads, [&](Index target, Index count, Index at) {
    t.transforms.reduce_filters(from + at, t.filter_stride, to + target, row_size, count);
  });
  return weight;
}

at::Tensor to_blocks(const Tiling& t, const at::Tensor& by_unit) {
  return at::constant_pad_nd(by_unit, {0, t.first_x - t.shape.hidden})
      .reshape({-1, t.h_vectors, t.lanes})
      .transpose(0, 1)
      .contiguous();
}

at::Tensor from_blocks(const Tiling& t, const at::Tensor& blocks) {
  return blocks.view({t.h_vectors, -1, t.lanes})
      .transpose(0, 1)
      .reshape({-1, t.first_x})
      .narrow(1, 0, t.shape.hidden);
}

}  // namespace torchmem::convlstm::cpu
