#include "core/convlstm/cpu/winograd/filters.h"

#include "core/convlstm/cpu/parallel.h"

namespace torchmem::convlstm::cpu::winograd {
namespace {

using kernels::AxisTransforms;
using kernels::kColumns;
using kernels::kMostLanes;
using kernels::kMostTaps;
using kernels::kMostVectors;

constexpr Index kPadding = -1;

// Where each filter of the products lies in the weight.
class FilterMap {
 public:
  explicit FilterMap(const Tiling& t)
      : t_(t), taps_(t.rows.transforms->kernel * t.cols.transforms->kernel) {
    const LayerShape& shape = t.shape;
    rows_.resize(t.columns);
    for (Index row = 0; row < t.columns; ++row) {
      rows_[column_of(t, row)] = row * (shape.inputs + shape.hidden) * shape.taps();
    }
    for (Index channel = 0; channel < t.depth; ++channel) {
      const bool is_h = channel < t.first_x;
      const Index count = is_h ? shape.hidden : shape.inputs;
      const Index within = is_h ? channel : channel - t.first_x;
      channels_.push_back(
          {((is_h ? shape.inputs : 0) + within % count) * shape.taps(), within / count * taps_});
    }
    for (Index piece = 0; piece < t.pieces; ++piece) add_taps(piece);
  }

  // Calls visit(the weight's element, offset in a patch) for each tap of a filter that is not
  // padding. A patch holds a vector for each tap. The filter that is `lead` further on is fetched.
  template <class Float, class Visit>
  void for_each_tap(Float* weight, Index column, Index channel, Index lead,
                    const Visit& visit) const {
    Float* filter = weight + rows_[column] + channels_[channel].offset;
    const Index* taps = piece_taps_.data() + channels_[channel].first_tap;
    __builtin_prefetch(filter + lead);
    __builtin_prefetch(filter + lead + taps_ / 2);
    for (Index tap = 0, at = 0; tap < taps_; ++tap, at += t_.lanes) {
      if (taps[tap] != kPadding) visit(filter[taps[tap]], at);
    }
  }

  // The leads to the next group's filters.
  Index next_channels() const { return kMostVectors * t_.shape.taps(); }
  Index next_columns() const { return next_channels() * (t_.shape.inputs + t_.shape.hidden); }

 private:
  struct Channel {
    Index offset;     // in a row of the weight
    Index first_tap;  // in piece_taps_
  };

  void add_taps(Index piece) {
    const Index height = t_.rows.transforms->kernel;
    const Index width = t_.cols.transforms->kernel;
    const Index slice = piece / t_.cols.pieces() / t_.rows.pieces();
    for (Index tap = 0; tap < taps_; ++tap) {
      const Index row = piece / t_.cols.pieces() % t_.rows.pieces() * height + tap / width;
      const Index col = piece % t_.cols.pieces() * width + tap % width;
      const bool exists = row < t_.rows.axis.kernel && col < t_.cols.axis.kernel;
      piece_taps_.push_back(exists ? (slice * t_.rows.axis.kernel + row) * t_.cols.axis.kernel + col
                                   : kPadding);
    }
  }

  const Tiling& t_;
  const Index taps_;  // of one piece
  std::vector<Index> rows_;
  std::vector<Channel> channels_;
  std::vector<Index> piece_taps_;
};

// A few vectors of filters, side by side in every point's matrix.
class FilterGroup {
 public:
  // The lanes hold `across`, from `lane`, and the vectors `along`, from `first`.
  FilterGroup(const Tiling& t, Index across, Index lane, Index along, Index first)
      : t_(t),
        lane_(lane),
        first_(first),
        lanes_(std::min(t.lanes, across - lane)),
        vectors_(std::min(kMostVectors, along - first)),
        offset_(lane * along + first * t.lanes) {}

  void clear() { std::fill_n(taps_, vectors_ * patch_size(), 0.0F); }

  // Calls visit(index across, index along, the filter's first tap) for each.
  template <class Visit>
  void for_each_filter(const Visit& visit) {
    for (Index lane = 0; lane < lanes_; ++lane) {
      for (Index vector = 0; vector < vectors_; ++vector) {
        visit(lane_ + lane, first_ + vector, taps_ + vector * patch_size() + lane);
      }
    }
  }

  void expand(float* matrices, Index stride) {
    t_.apply(&AxisTransforms::expand_filter, patch(), points(matrices, stride), vectors_);
  }

  void reduce(float* matrices, Index stride) {
    t_.apply(&AxisTransforms::reduce_filter, points(matrices, stride), patch(), vectors_);
  }

 private:
  Index patch_row() const { return t_.cols.transforms->kernel * t_.lanes; }
  Index patch_size() const { return t_.rows.transforms->kernel * patch_row(); }
  Patch patch() { return {taps_, patch_row(), t_.lanes, patch_size()}; }
  Patch points(float* matrices, Index stride) const {
    return {matrices + offset_, t_.cols.transforms->points * stride, stride, t_.lanes,
            kMostVectors * t_.lanes};
  }

  const Tiling& t_;
  const Index lane_, first_, lanes_, vectors_, offset_;
  alignas(64) float taps_[kMostVectors * kMostTaps * kMostTaps * kMostLanes];
};

// Covers a matrix of [vectors across][along][lanes].
template <class Visit>
void for_each_group(const Tiling& t, Index across, Index along, int threads, const Visit& visit) {
  for_each(threads_for(t.points * across * along, threads), ceil_div(across, t.lanes),
           ceil_div(along, kMostVectors), [&](Index vector, Index part) {
             FilterGroup group(t, across, vector * t.lanes, along, part * kMostVectors);
             visit(group);
           });
}

}  // namespace

void expand_filters(const Tiling& t, const float* weight, float* out, int threads) {
  const FilterMap map(t);
  const Index lead = map.next_channels();
  for_each_group(t, t.columns, t.depth, threads, [&](FilterGroup& group) {
    group.clear();
    group.for_each_filter([&](Index column, Index channel, float* taps) {
      map.for_each_tap(weight, column, channel, lead, [&](float tap, Index at) { taps[at] = tap; });
    });
    group.expand(out, t.filter_stride);
  });
}

void expand_filters_transposed(const Tiling& t, const float* weight, float* out, int threads) {
  const FilterMap map(t);
  const Index lead = map.next_columns();
  for_each_group(t, t.depth, t.columns, threads, [&](FilterGroup& group) {
    group.clear();
    group.for_each_filter([&](Index channel, Index column, float* taps) {
      map.for_each_tap(weight, column, channel, lead, [&](float tap, Index at) { taps[at] = tap; });
    });
    group.expand(out, t.transposed_stride);
  });
}

void reduce_filters(const Tiling& t, float* transformed, float* weight, int threads) {
  const FilterMap map(t);
  const Index lead = map.next_channels();
  for_each_group(t, t.columns, t.depth, threads, [&](FilterGroup& group) {
    group.reduce(transformed, t.filter_stride);
    group.for_each_filter([&](Index column, Index channel, const float* taps) {
      map.for_each_tap(weight, column, channel, lead,
                       [&](float& tap, Index at) { tap = taps[at]; });
    });
  });
}

Index column_of(const Tiling& t, Index row) {
  const Index unit = row % t.shape.hidden;
  const Index block = unit / t.lanes;
  const Index stride = block < t.full_vectors ? t.column_stride : t.units(block);
  return t.first_column(block) + row / t.shape.hidden * stride + unit % t.lanes;
}

Index bias_offset(const Tiling& t, Index row) {
  const Index unit = row % t.shape.hidden;
  const Index block = unit / t.lanes;
  return block * kColumns * t.lanes + row / t.shape.hidden * t.units(block) + unit % t.lanes;
}

Index peephole_offset(const Tiling& t, Index element) {
  const Index unit = element % t.shape.hidden;
  return (unit / t.lanes * kernels::kPeepholes + element / t.shape.hidden) * t.lanes +
         unit % t.lanes;
}

}  // namespace torchmem::convlstm::cpu::winograd
