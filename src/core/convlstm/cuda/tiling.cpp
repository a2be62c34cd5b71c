#include "core/convlstm/cuda/tiling.h"

#include <array>
#include <set>

#include "core/convlstm/cuda/costs.h"

namespace torchmem::convlstm::cuda {
namespace {

using gpu::kStrip;
using gpu::kWarp;
using kernels::kColumns;

// With 255 registers each, they fit any card.
constexpr int kMostThreads = 256;
// More would leave room for only one block, even on the largest cards.
constexpr int kMostShared = 100 << 10;
// The multiplications in an unrolled loop, which should stay in the instruction cache.
constexpr int kMostUnrolled = 1024;
constexpr int kMostUnrolledTaps = 25;
// Half of an int's range, which leaves room for padding.
constexpr Index kMostElements = Index{1} << 30;

// Backward takes as many samples at once as have kUsualSteps steps of dz in this many bytes.
constexpr Index kUsualWorkspace = Index{48} << 20;
constexpr Index kUsualSteps = 3;

constexpr std::size_t kShortlist = 3;
// With fewer blocks, a processor waits whenever its one block does.
constexpr Index kBlocksPerProcessor = 2;

// The values that one tiling parameter may take, up to a bound.
std::vector<int> powers_of_two(int least, int most) {
  std::vector<int> values;
  for (int value = least; value <= most; value *= 2) values.push_back(value);
  return values;
}

// Calls visit() with each combination of one value from each list.
template <std::size_t kCount, class Visit>
void for_each_combination(const std::vector<int> (&lists)[kCount], const Visit& visit) {
  std::size_t total = 1;
  for (const auto& list : lists) total *= list.size();
  for (std::size_t number = 0; number < total; ++number) {
    std::array<int, kCount> values{};
    for (std::size_t i = 0, rest = number; i < kCount; rest /= lists[i++].size()) {
      values[i] = lists[i][rest % lists[i].size()];
    }
    visit(values);
  }
}

// Whether a piece of half the size would cover `total` too.
bool is_oversized(int piece, int least, Index total) { return piece > least && piece / 2 >= total; }

std::vector<int> engines(const Job& job) {
  return job.may_use_tensor_cores() ? std::vector<int>{0, 1} : std::vector<int>{0};
}

gpu::Precision precision_of(const Job& job, int tensor_cores) {
  const bool is_float32 = job.type == Type::kFloat32;
  return {static_cast<int>(job.type), tensor_cores,
          !is_float32 || job.may_use_tensor_cores() ? 1 : 0,
          is_float32 && job.card.capability >= 80 ? 1 : 0};
}

std::vector<int> tile_widths(const LayerShape& shape) {
  std::vector<int> widths;
  for (int width = kStrip; width <= kWarp && width - kStrip < shape.axes[1].size; width += kStrip) {
    widths.push_back(width);
  }
  return widths;
}

std::vector<int> tap_groups(const LayerShape& shape) {
  std::set<int> groups;
  for (const Index taps : {Index{1}, shape.axes[1].kernel, shape.taps()}) {
    if (taps <= kMostUnrolledTaps) groups.insert(static_cast<int>(taps));
  }
  return {groups.begin(), groups.end()};
}

// Its planes are not yet padded. The adjoint of a convolution reads the other way round.
gpu::Window make_window(const LayerShape& shape, int height, int width, bool adjoint) {
  const auto extent = [&](const Axis& axis, int tile) {
    return gpu::Extent{
        static_cast<int>(axis.size),     static_cast<int>(axis.kernel),
        static_cast<int>(axis.dilation), static_cast<int>(adjoint ? axis.after() : axis.before()),
        axis.circular ? 1 : 0,           tile};
  };
  gpu::Window window{extent(shape.axes[0], height), extent(shape.axes[1], width)};
  window.pitch = window.x.patch();
  window.plane = window.places();
  return window;
}

// The least from `words` up that is an odd multiple of `unit`. Such strides reach every bank.
int odd_multiple(int words, int unit) { return (gpu::pieces(words, unit) | 1) * unit; }

// On ordinary cores a warp reads from up to four strips. Each must have its eight banks to itself.
bool strips_collide(const gpu::Product& p) {
  std::uint32_t taken = 0;
  for (int strip = 0; strip < kWarp / kStrip / p.row_groups; ++strip) {
    const int first =
        strip / p.strips_across() * p.run * p.window.pitch + strip % p.strips_across() * kStrip;
    const std::uint64_t banks = std::uint64_t{0xff} << first % kWarp;
    const auto wrapped = static_cast<std::uint32_t>(banks | banks >> kWarp);
    if ((taken & wrapped) != 0) return true;
    taken |= wrapped;
  }
  return false;
}

// Returns whether it has found a padding without bank conflicts.
bool pad_window(gpu::Product& p) {
  gpu::Window& window = p.window;
  if (p.precision.tensor_cores != 0) {
    window.plane = odd_multiple(window.places(), kStrip);
    return true;
  }
  while (strips_collide(p)) {
    if (++window.pitch == window.x.patch() + kWarp) return false;
  }
  window.plane = window.y.patch() * window.pitch;
  return true;
}

bool fits_shared(int words, const Card& card) {
  return words <= std::min(card.block_shared, kMostShared) / static_cast<int>(sizeof(gpu::Word));
}

// Tilings that agree in this differ too little to be worth timing both.
auto block_shape(const gpu::Product& p) {
  return std::array{p.rows(), p.window.tile_pixels(), p.precision.tensor_cores};
}
auto block_shape(const gpu::Correlation& p) {
  return std::array{p.rows(), p.channels() * p.window.taps(), p.precision.tensor_cores};
}

struct Rating {
  double clocks;
  bool leaves_card_idle;
};

// kShortlist candidates, of which the last may repeat. A layer with `rows` rows that would leave
// half of a fragment empty is thin. It is bound by its loads, and stays on ordinary cores, whose
// tiles can be as thin as it is.
template <class Spec, class Rate>
std::vector<Spec> shortlist(const std::vector<Spec>& candidates, Index rows, const Rate& rate) {
  std::vector<std::pair<Rating, Spec>> rated;
  for (const Spec& p : candidates) {
    if (p.precision.tensor_cores == 0 || 2 * rows > gpu::kFragmentRows)
      rated.emplace_back(rate(p), p);
  }
  if (rated.empty()) return {};
  std::stable_sort(rated.begin(), rated.end(),
                   [](const auto& a, const auto& b) { return a.first.clocks < b.first.clocks; });
  const Spec& best = rated.front().second;
  const auto filling = std::find_if(rated.begin(), rated.end(), [&](const auto& entry) {
    return !entry.first.leaves_card_idle &&
           entry.second.precision.tensor_cores == best.precision.tensor_cores;
  });
  std::vector<Spec> chosen{filling != rated.end() ? filling->second : best};
  for (const auto& [rating, p] : rated) {
    if (chosen.size() == kShortlist) break;
    const auto is_alike = [&p = p](const Spec& other) {
      return block_shape(other) == block_shape(p);
    };
    if (std::none_of(chosen.begin(), chosen.end(), is_alike)) chosen.push_back(p);
  }
  chosen.resize(kShortlist, Spec(chosen.back()));
  return chosen;
}

}  // namespace

bool Job::may_use_tensor_cores() const {
  if (type == Type::kFloat16) return card.capability >= 75;
  return card.capability >= 80 && (type == Type::kBFloat16 || allows_tf32);
}

bool is_covered(const LayerShape& shape, Type type) {
  // A layer's rows and channels are padded by less than this.
  constexpr Index kPadding = 256;
  constexpr Index kMostTaps = 1 << 12;
  return shape.axes.size() == 2 && type != Type::kFloat64 && shape.taps() <= kMostTaps &&
         std::max(kernels::kMostTapeValues * shape.hidden, shape.inputs) * shape.pixels() <
             kMostElements &&
         (kColumns * shape.hidden + kPadding) * (shape.inputs + shape.hidden + kPadding) *
                 shape.taps() <
             kMostElements;
}

std::vector<gpu::Product> product_candidates(const Job& job, int role) {
  const LayerShape& shape = job.shape;
  std::vector<gpu::Product> found;
  for (const int tensor_cores : engines(job)) {
    const int least_rows = tensor_cores != 0 ? gpu::kFragmentRows : 1;
    const int least_depth = tensor_cores != 0 ? gpu::kFragmentWords : 1;
    for_each_combination(
        {tile_widths(shape), powers_of_two(1, 8), powers_of_two(2, gpu::kMostRun),
         powers_of_two(least_rows, tensor_cores != 0 ? 64 : 8), powers_of_two(1, 16),
         powers_of_two(1, 8), powers_of_two(least_depth, tensor_cores != 0 ? 16 : 8),
         tap_groups(shape)},
        [&](const auto& values) {
          const auto [width, strips_down, run, rows_each, row_groups, slices, depth, taps] = values;
          gpu::Product p{
              precision_of(job, tensor_cores),
              make_window(shape, strips_down * run, width, role != gpu::kGatesFromInputs),
              role,
              static_cast<int>(shape.inputs),
              static_cast<int>(shape.hidden),
              rows_each,
              row_groups,
              run,
              slices,
              depth,
              taps,
              shape.cell.kind,
              shape.cell.is_smooth() ? 1 : 0,
              job.peephole ? 1 : 0};
          const int sums = p.thread_sums();
          const int words = gpu::pieces(p.channels(), p.precision.pack());
          if (p.threads() <= kMostThreads && p.slice_threads() % kWarp == 0 &&
              sums <= gpu::kMostSums && taps * sums <= kMostUnrolled * (1 + tensor_cores) &&
              (role != gpu::kGatesFromInputs || p.rows() % kColumns == 0) &&
              !is_oversized(p.rows(), std::max(least_rows, kColumns), p.outputs()) &&
              !is_oversized(p.window.y.tile, kStrip, shape.axes[0].size) &&
              !is_oversized(p.chunk_words(), least_depth, words) && pad_window(p) &&
              fits_shared(p.shared_words(), job.card)) {
            found.push_back(p);
          }
        });
  }
  return found;
}

std::vector<gpu::Correlation> correlation_candidates(const Job& job) {
  const LayerShape& shape = job.shape;
  std::vector<gpu::Correlation> found;
  for (const int tensor_cores : engines(job)) {
    const int least_rows = tensor_cores != 0 ? gpu::kFragmentRows : kWarp / kStrip;
    for_each_combination(
        {tile_widths(shape),
         powers_of_two(1, 16),
         powers_of_two(least_rows, 64),
         powers_of_two(1, 8),
         {1, 2, 3, 4, 5, 6, 8},
         tap_groups(shape)},
        [&](const auto& values) {
          const auto [width, height, rows_each, row_warps, channel_warps, taps] = values;
          const int sums = rows_each * kStrip / kWarp * taps;
          int run = std::min(height, 4);
          while (run > 1 && run * sums * (tensor_cores != 0 ? 1 : kStrip) > kMostUnrolled / 2) {
            run /= 2;
          }
          gpu::Correlation p{precision_of(job, tensor_cores),
                             make_window(shape, height, width, false),
                             static_cast<int>(shape.inputs),
                             static_cast<int>(shape.hidden),
                             rows_each,
                             row_warps,
                             channel_warps,
                             run,
                             static_cast<int>(shape.axes[1].kernel),
                             static_cast<int>(shape.taps()),
                             shape.cell.kind};
          p.window.x.kernel = std::min(taps, p.kernel_width);
          p.window.y.kernel = taps / p.window.x.kernel;
          p.window.pitch = p.window.x.patch();
          p.window.plane = odd_multiple(p.window.places(), 4);
          // A thread sums each row for the bias.
          if (p.threads() <= kMostThreads && p.rows() <= p.threads() && sums <= gpu::kMostSums &&
              !is_oversized(p.rows(), least_rows, kColumns * shape.hidden) &&
              !is_oversized(p.channels(), kStrip, shape.inputs + shape.hidden) &&
              !is_oversized(height, 1, shape.axes[0].size) && p.gates().prefetches() &&
              registers(p) <= kMostRegisters && fits_shared(p.shared_words(), job.card)) {
            found.push_back(p);
          }
        });
  }
  return found;
}

Index batch_class(Index batch) {
  Index power = 1;
  while (power < batch) power *= 2;
  return power;
}

std::vector<Tilings> shortlist_tilings(const Job& job) {
  if (!is_covered(job.shape, job.type)) return {};
  const Index batch = batch_class(job.shape.batch);
  const Index dz_bytes = kColumns * job.shape.state_size() * size_of(job.type);
  const Index group = std::clamp<Index>(kUsualWorkspace / (kUsualSteps * dz_bytes), 1, batch);
  const Index frames = std::clamp(kUsualWorkspace / dz_bytes, kUsualSteps, 4 * kUsualSteps * group);
  // The splits' sums get a quarter as much memory as dz.
  const Index most_splits = std::max<Index>(
      frames * dz_bytes / 4 / (job.shape.weight_size() * size_of(Type::kFloat32)), 1);
  const auto splits = [&](const gpu::Correlation& p) {
    return static_cast<int>(std::min(filling_splits(p, frames, job.card), most_splits));
  };
  const Index filling = kBlocksPerProcessor * job.card.processors;
  const auto products = [&](int role, Index rows, Index count) {
    return shortlist(product_candidates(job, role), rows, [&](const gpu::Product& p) {
      return Rating{clocks(p, count, job.card),
                    role != gpu::kGatesFromInputs && count * p.frame_blocks() < filling};
    });
  };
  const Index hidden = job.shape.hidden;
  const auto forward = products(gpu::kGatesFromInputs, kColumns * hidden, batch);
  const auto backward = products(gpu::kStateFromGates, hidden, group);
  const auto input = products(gpu::kInputFromGates, job.shape.inputs, frames);
  const auto weight =
      shortlist(correlation_candidates(job), kColumns * hidden, [&](const gpu::Correlation& p) {
        return Rating{clocks(p, frames, splits(p), job.card),
                      Index{splits(p)} * p.split_blocks() < filling};
      });
  if (forward.empty() || backward.empty() || input.empty() || weight.empty()) return {};

  std::vector<Tilings> all(kShortlist);
  for (std::size_t i = 0; i < kShortlist; ++i) {
    all[i] = {forward[i], backward[i], input[i], weight[i], splits(weight[i])};
  }
  return all;
}

}  // namespace torchmem::convlstm::cuda
