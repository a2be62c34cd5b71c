// Holds a group's frames as images, and deals each step's tiles out to the threads.
#include "core/convlstm/cpu/winograd/backend.h"

#include <array>

#include "core/convlstm/cpu/halo.h"
#include "core/convlstm/cpu/parallel.h"
#include "core/convlstm/cpu/winograd/blocks.h"
#include "core/convlstm/cpu/winograd/choice.h"
#include "core/convlstm/cpu/winograd/filters.h"
#include "core/error.h"

namespace torchmem::convlstm::cpu::winograd {
namespace {

using kernels::kPeepholes;

// Tiles in a block, for each thread: enough to repay reading U, few enough to stay in cache.
constexpr Index kBlockTiles = 24;
constexpr Index kWideBlockTiles = 36;
constexpr Index kWideFilterBytes = Index{3} << 20;
constexpr Index kMostBlockTiles = 1024;
// Tiles, over all steps, that repay a band's own sum of the weights' gradient.
constexpr Index kLeastBandWork = 256;

struct Winograd final : CpuBackend {
  Winograd(const Tiling& chosen, Type type, int thread_count)
      : CpuBackend(type), tiling(chosen), threads(thread_count) {
    const Tiling& t = tiling;
    const Index batch = t.shape.batch;
    const Index filter_bytes = t.points * t.filter_stride * Index{sizeof(float)};
    const Index image_bytes = (2 * t.x_vectors + 5 * t.h_vectors) * t.image * Index{sizeof(float)};
    team = make_team(batch, threads, cost(t), filter_bytes + image_bytes);
    const Index own_tiles = filter_bytes > kWideFilterBytes ? kWideBlockTiles : kBlockTiles;
    const Index wanted = std::min(own_tiles * team.helpers, kMostBlockTiles);
    group = std::min(ceil_div(wanted, t.tiles), ceil_div(batch, team.workers));

    const Index tiles = group * t.tiles;
    const bool banded = filter_bytes <= kLargestPrivateWorkspace &&
                        tiles >= team.helpers * std::max(2 * t.overlap, kBlockTiles) &&
                        tiles * t.shape.steps >= team.helpers * kLeastBandWork;
    bands = banded ? team.helpers : 1;
    const Index share = ceil_div(tiles, bands);
    block = ceil_div(share, std::max<Index>(share / (wanted / bands), 1));
  }

  const char* name() const override { return "winograd"; }
  Index tape_size() const override { return tiling.shape.pixels() * tiling.pixel_tape; }
  std::unique_ptr<Pass> start(const Work& work, Host& host) const override;

  const Tiling tiling;
  const int threads;
  Team team;
  Index group = 1;
  // Where tiles are plenty and the weights small, each helper takes a band of the tiles, and the
  // helpers meet once or twice a step. Otherwise they share each stage of each block.
  int bands = 1;
  Index block = 1;
};

// The transformed weights, which a host may keep from one pass to the next.
class Filters {
 public:
  Filters() = default;
  Filters(const Tiling& t, const char* layout, Index point_stride, Host& host)
      : size_(t.points * point_stride),
        prepared_(host.prepared_weight(
            concatenate(layout, ' ', t.kernels.isa, ' ', t.rows.transforms - t.kernels.axes, ' ',
                        t.cols.transforms - t.kernels.axes),
            Type::kFloat32, size_)) {}

  Buffer fill(decltype(&expand_filters) expand, const Winograd& layer, const View& weight) const {
    if (!prepared_) return {};
    auto* data = static_cast<float*>(prepared_->block.data);
    if (!prepared_->filled) expand(layer.tiling, weight.frame(), data, layer.threads);
    prepared_->filled = true;
    return {data, size_};
  }

 private:
  Index size_ = 0;
  std::shared_ptr<PreparedWeight> prepared_;
};

// Where a grid's cells lie in an image.
struct Cells {
  std::vector<Index> pixels;
  std::vector<HaloCell> halo;
};

class WinogradWorker final : public Worker {
 public:
  WinogradWorker(const Winograd& layer, const Shared& shared, const Cells& cells, const Work& work,
                 Workspace& space)
      : Worker(layer.tiling.shape), t_(layer.tiling), cells_(cells), threads_(layer.team.helpers) {
    // Only the convolution's inputs and their mask have their padding read.
    const auto new_images = [&](Index channels, bool convolved = false) {
      const Index vectors = ceil_div(channels, t_.lanes);
      const Buffer buffer = space.floats(layer.group * vectors * t_.image);
      if (convolved) padded_.push_back(buffer);
      return Images{buffer, channels, vectors, t_.image};
    };
    images(Field::kX) = new_images(t_.shape.inputs, true);
    images(Field::kH) = new_images(t_.shape.hidden, true);
    if (needs_c(t_.shape, work)) images(Field::kC) = new_images(t_.shape.hidden);
    if (work.forward) next_h_ = new_images(t_.shape.hidden, true);
    if (t_.shape.masks_h) images(Field::kMask) = new_images(t_.shape.hidden, true);
    if (work.backward) {
      images(Field::kDx) = new_images(t_.shape.inputs);
      images(Field::kDh) = new_images(t_.shape.hidden);
      images(Field::kDc) = new_images(t_.shape.hidden);
      next_dh_ = new_images(t_.shape.hidden);
    }
    for (int band = 0; band < layer.bands; ++band) {
      bands.emplace_back(t_, shared, layer.block, threads_ / layer.bands, work, space);
    }
  }

  // Zeroes all that lies between the pixels, which are written before they are read.
  void clear_padding() const {
    const Index width = t_.cols.axis.size;
    for (const Buffer& buffer : padded_) {
      float* gap = buffer.data;
      float* const end = buffer.data + buffer.size;
      for (float* image = buffer.data; image < end; image += t_.image) {
        for (Index pixel = 0; pixel < t_.shape.pixels(); pixel += width) {
          float* row = image + cells_.pixels[pixel];
          std::fill(gap, row, 0.0F);
          gap = row + width * t_.lanes;
        }
      }
      std::fill(gap, end, 0.0F);
    }
  }

  std::vector<BlockRunner> bands;

 private:
  Images& images(Field field) { return fields_[static_cast<std::size_t>(field)]; }

  // Calls visit(sample, vector, begin, end) on stretches of [0, length), which start at multiples
  // of a vector. Each thread gets about the same part of the grid as it has of the tiles.
  template <class Visit>
  void for_each_stretch(const Images& all, Index samples, Index length, const Visit& visit) const {
    const Index units = ceil_div(length, t_.lanes);
    for_ranges(threads_, samples * units, [&](Index begin, Index end) {
      for (Index sample = begin / units; sample * units < end; ++sample) {
        const Index first = std::max<Index>(begin - sample * units, 0) * t_.lanes;
        const Index stop = std::min((end - sample * units) * t_.lanes, length);
        for (Index vector = 0; vector < all.vectors; ++vector) visit(sample, vector, first, stop);
      }
    });
  }

  template <class Move>
  void transfer(Field field, const Frames& frames, Index samples, const Move& move) {
    const Images& all = images(field);
    const Index pixels = t_.shape.pixels();
    for_each_stretch(all, samples, pixels, [&](Index sample, Index vector, Index begin, Index end) {
      const Index channel = vector * t_.lanes;
      move(kernels::Interleave{frames.at(sample, channel * pixels + begin),
                               std::min(t_.lanes, all.channels - channel), pixels, end - begin,
                               all.at(sample, vector), cells_.pixels.data() + begin});
    });
  }

  void load(Field field, const Frames& from, Index samples, bool add) override {
    const auto interleave = transfers(t_.kernels, from.type).interleave;
    transfer(field, from, samples, [&](const auto& job) { interleave(job, add); });
  }

  void store(Field field, const Frames& to, Index samples) override {
    transfer(field, to, samples, transfers(t_.kernels, to.type).deinterleave);
  }

  void apply_mask(Field field, Index samples) override {
    const Images& all = images(field);
    const Images& mask = images(Field::kMask);
    for_each_stretch(
        all, samples, t_.image, [&](Index sample, Index vector, Index begin, Index end) {
          t_.kernels.multiply(all.at(sample, vector) + begin, mask.at(sample, vector) + begin,
                              (end - begin) / t_.lanes);
        });
  }

  // Fills the circular padding or, for gradients, adds it back to where it came from.
  void wrap(const Images& all, Index samples, bool fold) const {
    if (cells_.halo.empty()) return;
    for_each(threads_, samples, all.vectors, [&](Index sample, Index vector) {
      float* grid = all.at(sample, vector) + t_.origin;
      for (const HaloCell& cell : cells_.halo) {
        t_.kernels.copy_rows(grid + (fold ? cell.at : cell.source), 0,
                             grid + (fold ? cell.source : cell.at), 0, 1, t_.lanes, fold);
      }
    });
  }

  void clear(const Images& all, Index samples) const {
    for_each_stretch(
        all, samples, t_.image, [&](Index sample, Index vector, Index begin, Index end) {
          std::fill(all.at(sample, vector) + begin, all.at(sample, vector) + end, 0.0F);
        });
  }

  // Cuts each band into `turns` parts, and has all bands take their parts in step. With two turns,
  // the parts that run together are too far apart for their patches to overlap.
  template <class Visit>
  void for_each_band(const Step& step, Index turns, const Visit& visit) {
    wrap(images(Field::kX), step.samples, false);
    wrap(images(Field::kH), step.samples, false);
    const Index tiles = step.samples * t_.tiles;
    const auto count = static_cast<int>(bands.size());
    // A group that has lost samples may have too few tiles left for that.
    const int active = static_cast<int>(std::clamp<Index>(tiles / (2 * t_.overlap + 1), 1, count));
    if (active == 1) return visit(bands[0], TileRange{0, tiles});
    for (Index turn = 0; turn < turns; ++turn) {
      for_each(active, active, [&](Index band) {
        const auto start = [&](Index part) {
          return tiles * (band * turns + part) / (active * turns);
        };
        visit(bands[band], TileRange{start(turn), start(turn + 1) - start(turn)});
      });
    }
  }

  void step_forward(const Step& step) override {
    for_each_band(step, 1, [&](const BlockRunner& runner, TileRange tiles) {
      runner.forward(step, tiles,
                     {images(Field::kX), images(Field::kH), next_h_, images(Field::kC)});
    });
    std::swap(images(Field::kH), next_h_);
  }

  void step_backward(const Step& step) override {
    const Images& dx = images(Field::kDx);
    if (step.wants_dx) clear(dx, step.samples);
    if (step.wants_dh) clear(next_dh_, step.samples);
    for_each_band(step, 2, [&](const BlockRunner& runner, TileRange tiles) {
      runner.backward(step, tiles,
                      {images(Field::kX), images(Field::kH), images(Field::kDh), images(Field::kDc),
                       dx, next_dh_, images(step.h_before)});
    });
    if (step.wants_dx) wrap(dx, step.samples, true);
    if (step.wants_dh) wrap(next_dh_, step.samples, true);
    std::swap(images(Field::kDh), next_dh_);
  }

  const Tiling& t_;
  const Cells& cells_;
  const int threads_;
  std::array<Images, kFields> fields_;
  Images next_h_, next_dh_;  // later blocks still read the current ones
  std::vector<Buffer> padded_;
};

class WinogradPass final : public WorkerPass<WinogradWorker> {
 public:
  WinogradPass(const Winograd& layer, const Work& work, Host& host)
      : WorkerPass(layer.team, layer.group, host), layer_(layer), t_(layer.tiling) {
    if (work.forward) {
      filters_ = Filters(t_, "winograd", t_.filter_stride, host);
      shared_.bias = workspace_.zeros(kernels::kColumns * t_.h_vectors * t_.lanes);
    }
    if (work.backward) transposed_ = Filters(t_, "winograd transposed", t_.transposed_stride, host);
    if (work.peephole) shared_.peepholes = workspace_.zeros(kPeepholes * t_.h_vectors * t_.lanes);
    shared_.tape_outlasts_cache = !work.backward && outlasts_cache(t_.shape, layer.tape_size());
    for (int i = 0; i < layer.team.workers; ++i) {
      workers_.push_back(
          std::make_unique<WinogradWorker>(layer, shared_, cells_, work, workspace_));
    }
  }

  void prepare(const ParameterViews& parameters, const ParameterViews& gradients) override {
    gradients_ = gradients;
    workspace_.clear(layer_.threads);
    cells_ = {t_.pixel_offsets(), circular_halo(t_.shape.axes, t_.grid_strides(), false)};
    for_each(layer_.team.workers, layer_.team.workers,
             [&](Index worker) { workers_[worker]->clear_padding(); });
    shared_.tiles = t_.list_tiles();
    shared_.stretches = t_.list_stretches();
    shared_.piece_offsets = t_.piece_offsets();
    shared_.filters = filters_.fill(expand_filters, layer_, parameters.weight);
    shared_.transposed = transposed_.fill(expand_filters_transposed, layer_, parameters.weight);
    for (Index i = 0; shared_.bias.size > 0 && i < parameters.bias.size; ++i) {
      shared_.bias.data[bias_offset(t_, i)] = parameters.bias.frame()[i];
    }
    for (Index i = 0; i < parameters.peephole.size; ++i) {
      shared_.peepholes.data[peephole_offset(t_, i)] = parameters.peephole.frame()[i];
    }
  }

  void finish() override {
    if (gradients_.weight.defined()) {
      reduce_filters(t_, total(&BlockRunner::dfilters).data, gradients_.weight.frame(),
                     layer_.threads);
    }
    if (gradients_.bias.defined()) {
      const float* sums = total(&BlockRunner::dbias).data;
      for (Index i = 0; i < t_.columns; ++i) gradients_.bias.frame()[i] = sums[column_of(t_, i)];
    }
    if (gradients_.peephole.defined()) {
      const Buffer sums{total(&BlockRunner::dpeepholes).data, shared_.peepholes.size};
      for (Index tile = 1; tile < layer_.block; ++tile) {
        add_to(sums, {sums.data + tile * sums.size, sums.size}, 1);
      }
      for (Index i = 0; i < gradients_.peephole.size; ++i) {
        gradients_.peephole.frame()[i] = sums.data[peephole_offset(t_, i)];
      }
    }
  }

 private:
  // Adds the bands' shares up, in order, in the first one's buffer.
  const Buffer& total(Buffer BlockRunner::* share) const {
    const Buffer& sum = workers_[0]->bands[0].*share;
    for (const auto& worker : workers_) {
      for (const BlockRunner& band : worker->bands) {
        if (&(band.*share) != &sum) add_to(sum, band.*share, layer_.threads);
      }
    }
    return sum;
  }

  const Winograd& layer_;
  const Tiling& t_;
  Filters filters_, transposed_;
  Shared shared_;
  Cells cells_;
  ParameterViews gradients_;
};

std::unique_ptr<Pass> Winograd::start(const Work& work, Host& host) const {
  return std::make_unique<WinogradPass>(*this, work, host);
}

}  // namespace

std::shared_ptr<const Backend> make_backend(const Tiling& tiling, Type type, int threads) {
  return std::make_shared<Winograd>(tiling, type, threads);
}

}  // namespace torchmem::convlstm::cpu::winograd
