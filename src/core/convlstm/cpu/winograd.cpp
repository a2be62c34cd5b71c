// A step takes its tiles a block at a time. At each point of the transformed tile, with V the
// inputs (tiles x channels) and U the weights (channels x gates):
//
//   forward    M = V U                    backward    dU += V' dM,   dV = dM U'
//
// Backward is the exact adjoint of forward, so one transform of the gates' gradients serves both
// products, and dU returns to the weights' shape once, after the last step.
#include "core/convlstm/cpu/winograd.h"

#include <array>

#include "core/convlstm/cpu/filters.h"
#include "core/convlstm/cpu/halo.h"
#include "core/convlstm/cpu/parallel.h"
#include "core/convlstm/cpu/worker.h"

namespace torchmem::convlstm::cpu {
namespace {

using kernels::CpuKernels;
using kernels::kGates;
using kernels::kPeepholes;

// Tiles in a block, for each thread: enough to repay reading U, few enough to stay in cache.
constexpr Index kBlockTiles = 36;
constexpr Index kMostBlockTiles = 1024;

const kernels::WinogradKernels* find_transforms(const LayerShape& shape, const CpuKernels& cpu) {
  if (shape.axes.size() != 2) return nullptr;
  for (const kernels::WinogradKernels& variant : cpu.winograd) {
    const auto fits = [&](const Axis& a) { return a.kernel == variant.kernel && a.dilation == 1; };
    if (fits(shape.axes[0]) && fits(shape.axes[1])) return &variant;
  }
  return nullptr;
}

struct Winograd final : Backend {
  Winograd(const LayerShape& shape, const CpuKernels& cpu, int thread_count)
      : tiling(shape, cpu, *find_transforms(shape, cpu)), threads(thread_count) {
    const Tiling& t = tiling;
    const Index floats = t.points * t.filter_stride + (2 * t.x_vectors + 5 * t.h_vectors) * t.image;
    team =
        make_team(shape.batch, threads, winograd_cost(shape, cpu), floats * Index{sizeof(float)});
    block = std::min(kBlockTiles * team.helpers, kMostBlockTiles);
    group = std::min(ceil_div(block, t.tiles), ceil_div(shape.batch, team.workers));
    const Index tiles = group * t.tiles;
    block = ceil_div(tiles, std::max<Index>(tiles / block, 1));
  }

  const char* name() const override { return "winograd"; }
  Type type() const override { return Type::kFloat32; }
  Index tape_size() const override { return tiling.tiles * tiling.tile_tape; }
  std::unique_ptr<Pass> start(const Work& work, Host& host) const override;

  const Tiling tiling;
  const int threads;
  Team team;
  Index group = 1;
  Index block = 1;
};

// The transformed weights, which a host may keep from one pass to the next.
class Filters : public Buffer {
 public:
  Filters() = default;
  Filters(const Tiling& t, const char* layout, Index point_stride, Host& host)
      : prepared_(host.prepared_weight(std::string(layout) + t.kernels.isa, Type::kFloat32,
                                       t.points * point_stride)) {
    data = static_cast<float*>(prepared_->block.data);
    size = t.points * point_stride;
  }

  void fill(decltype(&expand_filters) expand, const Winograd& layer, const View& weight) const {
    if (!prepared_ || prepared_->filled) return;
    expand(layer.tiling, weight.frame(), data, layer.threads);
    prepared_->filled = true;
  }

 private:
  std::shared_ptr<PreparedWeight> prepared_;
};

// What the workers of a pass share and only read.
struct Shared {
  Shared(const Tiling& t, const Work& work, Workspace& space, Host& host) {
    if (work.forward) {
      filters = Filters(t, "winograd, ", t.filter_stride, host);
      bias = space.zeros(kGates * t.first_x);
    }
    if (work.backward) transposed = Filters(t, "winograd transposed, ", t.transposed_stride, host);
    if (work.peephole) peepholes = space.zeros(kPeepholes * t.first_x);
  }

  void fill(const Winograd& layer, const ParameterViews& parameters) {
    const Tiling& t = layer.tiling;
    halo = circular_halo(t.shape.axes, {t.pitch, t.lanes});
    for (Index row = 0; row < t.shape.axes[0].size; ++row) {
      for (Index col = 0; col < t.shape.axes[1].size; ++col) {
        pixel_offsets.push_back(t.origin + row * t.pitch + col * t.lanes);
      }
    }
    filters.fill(expand_filters, layer, parameters.weight);
    transposed.fill(expand_filters_transposed, layer, parameters.weight);
    if (bias.size > 0 && parameters.bias.defined()) {
      to_blocks(t, parameters.bias.frame(), kGates, bias.data);
    }
    if (peepholes.size > 0) to_blocks(t, parameters.peephole.frame(), kPeepholes, peepholes.data);
  }

  std::vector<HaloCell> halo;
  std::vector<Index> pixel_offsets;
  Filters filters, transposed;
  Buffer bias, peepholes;
};

class WinogradWorker final : public Worker {
 public:
  WinogradWorker(const Winograd& layer, const Shared& shared, const Work& work, Workspace& space)
      : layer_(layer),
        shared_(shared),
        t_(layer.tiling),
        threads_(layer.team.helpers),
        v_(new_points(space, t_.vectors)),
        m_(new_points(space, t_.gate_vectors)) {
    const auto add_field = [&](Field field, Index channels) {
      images(field) = new_images(space, channels);
    };
    add_field(Field::kX, t_.shape.inputs);
    add_field(Field::kH, t_.shape.hidden);
    if (work.forward) {
      add_field(Field::kC, t_.shape.hidden);
      next_h_ = new_images(space, t_.shape.hidden);
    }
    if (work.backward) {
      add_field(Field::kDx, t_.shape.inputs);
      add_field(Field::kDh, t_.shape.hidden);
      add_field(Field::kDc, t_.shape.hidden);
      next_dh_ = new_images(space, t_.shape.hidden);
      dpeepholes = space.zeros(layer.block * shared.peepholes.size);
    }
    if (work.parameter_gradients) {
      dfilters = space.zeros(t_.points * t_.filter_stride);
      dbias = space.zeros(t_.gate_vectors * t_.lanes);
    }
  }

  Buffer dfilters;    // like Shared::filters
  Buffer dbias;       // like Shared::bias
  Buffer dpeepholes;  // like Shared::peepholes, once for each tile of a block

 private:
  struct Images {
    Buffer buffer;  // [group][vectors][image]
    Index channels = 0;
    Index vectors = 0;
  };

  struct Points {
    Buffer buffer;  // [points][block][row]
    Index row, stride;
    float* at(Index point, Index tile) const { return buffer.data + point * stride + tile * row; }
  };

  // Consecutive tiles of the group.
  struct Block {
    Index first, count;
  };

  struct Tile {
    Index sample, index, row, col;
    Index offset;  // of its padded patch, in an image
  };

  Images new_images(Workspace& space, Index channels) const {
    const Index vectors = ceil_div(channels, t_.lanes);
    return {space.zeros(layer_.group * vectors * t_.image), channels, vectors};
  }

  Points new_points(Workspace& space, Index vectors) const {
    const Index row = t_.staggered(vectors);
    const Index stride = t_.staggered(layer_.block * row / t_.lanes);
    return {space.floats(t_.points * stride), row, stride};
  }

  Images& images(Field field) { return fields_[static_cast<std::size_t>(field)]; }

  float* image(const Images& all, Index sample, Index vector) const {
    return all.buffer.data + (sample * all.vectors + vector) * t_.image;
  }

  Tile tile(Index number) const {
    const Index index = number % t_.tiles;
    const Index row = index / t_.tile_cols * t_.tile;
    const Index col = index % t_.tile_cols * t_.tile;
    return {number / t_.tiles, index, row, col, row * t_.pitch + col * t_.lanes};
  }

  template <class Move>
  void for_each_image(Field field, Frames frames, Index samples, const Move& move) {
    const Images& all = images(field);
    const Index pixels = t_.shape.pixels();
    for_each(threads_, samples, all.vectors, [&](Index sample, Index vector) {
      const Index channel = vector * t_.lanes;
      move(kernels::Interleave{frames[sample] + channel * pixels,
                               std::min(t_.lanes, all.channels - channel), pixels,
                               image(all, sample, vector), shared_.pixel_offsets.data()});
    });
  }

  void load(Field field, Frames from, Index samples, bool add) override {
    for_each_image(field, from, samples, [&](const auto& job) { t_.kernels.interleave(job, add); });
  }

  void store(Field field, Frames to, Index samples) override {
    for_each_image(field, to, samples, t_.kernels.deinterleave);
  }

  // Fills the circular padding or, for gradients, adds it back to where it came from.
  void wrap(const Images& all, Index samples, bool fold) const {
    if (shared_.halo.empty()) return;
    for_each(threads_, samples, all.vectors, [&](Index sample, Index vector) {
      float* grid = image(all, sample, vector) + t_.origin;
      for (const HaloCell& cell : shared_.halo) {
        t_.kernels.copy_rows(grid + (fold ? cell.at : cell.source), 0,
                             grid + (fold ? cell.source : cell.at), 0, 1, t_.lanes, fold);
      }
    });
  }

  void clear(const Images& all, Index samples) const {
    for_each(threads_, samples, all.vectors, [&](Index sample, Index vector) {
      std::fill_n(image(all, sample, vector), t_.image, 0.0F);
    });
  }

  template <class Visit>
  void for_each_block(const Step& step, const Visit& visit) {
    wrap(images(Field::kX), step.samples, false);
    wrap(images(Field::kH), step.samples, false);
    const Index tiles = step.samples * t_.tiles;
    for (Index first = 0; first < tiles; first += layer_.block) {
      visit(Block{first, std::min(layer_.block, tiles - first)});
    }
  }

  void expand_inputs(const Step& step, const Block& block) {
    const Images& h = images(Field::kH);
    const Images& x = images(Field::kX);
    for_each(threads_, block.count, [&](Index i) {
      const Tile at = tile(block.first + i);
      for (Index vector = step.has_h ? 0 : h.vectors; vector < t_.vectors; ++vector) {
        const float* from = vector < h.vectors ? image(h, at.sample, vector)
                                               : image(x, at.sample, vector - h.vectors);
        t_.transforms.expand_input(from + at.offset, t_.pitch, v_.at(0, i) + vector * t_.lanes,
                                   v_.stride);
      }
    });
  }

  // Adds dV's vectors from `first` on to the images. Patches overlap, so threads take whole images.
  void reduce_inputs(const Block& block, Index first, const Images& to) const {
    const Index end = block.first + block.count;
    const Index first_sample = block.first / t_.tiles;
    const Index samples = ceil_div(end, t_.tiles) - first_sample;
    for_each(threads_, samples, to.vectors, [&](Index s, Index vector) {
      const Index sample = first_sample + s;
      const Index stop = std::min(end, (sample + 1) * t_.tiles);
      for (Index i = std::max(block.first, sample * t_.tiles); i < stop; ++i) {
        t_.transforms.reduce_input(v_.at(0, i - block.first) + (first + vector) * t_.lanes,
                                   v_.stride, image(to, sample, vector) + tile(i).offset, t_.pitch);
      }
    });
  }

  void run_gates(void (*kernel)(const kernels::TileGates&), const Step& step, const Block& block,
                 const Images& h, const Images& c) const {
    const float* bias = shared_.bias.data;
    const float* peepholes = shared_.peepholes.data;
    for_each(threads_, block.count, [&](Index i) {
      const Tile at = tile(block.first + i);
      const Index pixel = t_.origin + at.offset;
      kernel({t_.h_vectors, std::min(t_.tile, t_.shape.axes[0].size - at.row),
              std::min(t_.tile, t_.shape.axes[1].size - at.col), m_.at(0, i), m_.stride, bias,
              image(h, at.sample, 0) + pixel, image(c, at.sample, 0) + pixel, t_.image, t_.pitch,
              offset_or_null(step.tape[at.sample], at.index * t_.tile_tape), peepholes,
              offset_or_null(dpeepholes.data, i * kPeepholes * t_.first_x)});
    });
  }

  // One point's share of a buffer. There is nothing past the last point.
  kernels::Ahead ahead(const Buffer& buffer, Index stride, Index point, bool wanted = true) const {
    if (!wanted || point == t_.points || buffer.data == nullptr) return {};
    return {buffer.data + point * stride, stride};
  }

  // M = V U
  void products(const Step& step, const Block& block, Index point) const {
    const Index lanes = t_.lanes;
    const Index first = step.has_h ? 0 : t_.first_x;
    const float* u = shared_.filters.data + point * t_.filter_stride + first * lanes;
    t_.kernels.gemm({block.count,
                     t_.gate_vectors,
                     t_.depth - first,
                     v_.at(point, 0) + first,
                     v_.row,
                     1,
                     u,
                     lanes,
                     t_.depth * lanes,
                     m_.at(point, 0),
                     m_.row,
                     lanes,
                     false,
                     nullptr,
                     {ahead(shared_.filters, t_.filter_stride, point + 1, step.has_h),
                      ahead(v_.buffer, v_.stride, point + 1, step.has_h)}});
  }

  void step_forward(const Step& step) override {
    for_each_block(step, [&](const Block& block) {
      expand_inputs(step, block);
      for_each(threads_, t_.points, [&](Index point) { products(step, block, point); });
      run_gates(t_.transforms.forward, step, block, next_h_, images(Field::kC));
    });
    std::swap(images(Field::kH), next_h_);
  }

  // dU += V' dM
  void add_parameter_gradients(const Step& step, const Block& block, Index point) const {
    const Index lanes = t_.lanes;
    const Index first = step.has_h ? 0 : t_.first_x;
    float* du = dfilters.data + point * t_.filter_stride + first * lanes;
    t_.kernels.gemm({t_.depth - first,
                     t_.gate_vectors,
                     block.count,
                     v_.at(point, 0) + first,
                     1,
                     v_.row,
                     m_.at(point, 0),
                     m_.row,
                     lanes,
                     du,
                     lanes,
                     t_.depth * lanes,
                     true,
                     nullptr,
                     {ahead(shared_.transposed, t_.transposed_stride, point, step.has_h),
                      ahead(v_.buffer, v_.stride, point + 1, step.has_h)}});
    if (point == t_.transforms.sum_point) {
      const float one = 1;
      t_.kernels.gemm({1, t_.gate_vectors, block.count, &one, 0, 0, m_.at(point, 0), m_.row, lanes,
                       dbias.data, 0, lanes, true});
    }
  }

  // dV = dM U', over V
  void input_gradients(const Step& step, const Block& block, Index point) const {
    const Index lanes = t_.lanes;
    const Index columns = t_.gate_vectors * lanes;
    const Index first = step.wants_dh ? 0 : t_.h_vectors;
    const Index end = step.wants_dx ? t_.vectors : t_.h_vectors;
    const float* u =
        shared_.transposed.data + point * t_.transposed_stride + first * columns * lanes;
    t_.kernels.gemm(
        {block.count,
         end - first,
         columns,
         m_.at(point, 0),
         m_.row,
         1,
         u,
         lanes,
         columns * lanes,
         v_.at(point, 0) + first * lanes,
         v_.row,
         lanes,
         false,
         nullptr,
         {ahead(m_.buffer, m_.stride, point + 1), ahead(dfilters, t_.filter_stride, point + 1)}});
  }

  void step_backward(const Step& step) override {
    const bool learns = dfilters.data != nullptr;
    const Images& dx = images(Field::kDx);
    if (step.wants_dx) clear(dx, step.samples);
    if (step.wants_dh) clear(next_dh_, step.samples);
    for_each_block(step, [&](const Block& block) {
      if (learns) expand_inputs(step, block);
      run_gates(t_.transforms.backward, step, block, images(Field::kDh), images(Field::kDc));
      for_each(threads_, t_.points, [&](Index point) {
        if (learns) add_parameter_gradients(step, block, point);
        input_gradients(step, block, point);
      });
      if (step.wants_dh) reduce_inputs(block, 0, next_dh_);
      if (step.wants_dx) reduce_inputs(block, t_.h_vectors, dx);
    });
    if (step.wants_dx) wrap(dx, step.samples, true);
    if (step.wants_dh) wrap(next_dh_, step.samples, true);
    std::swap(images(Field::kDh), next_dh_);
  }

  const Winograd& layer_;
  const Shared& shared_;
  const Tiling& t_;
  const int threads_;
  const Points v_, m_;
  std::array<Images, kFields> fields_;
  Images next_h_, next_dh_;  // later blocks still read the current ones
};

class WinogradPass final : public WorkerPass<WinogradWorker> {
 public:
  WinogradPass(const Winograd& layer, const Work& work, Host& host)
      : WorkerPass(layer.team, layer.group, host),
        layer_(layer),
        shared_(layer.tiling, work, workspace_, host) {
    for (int i = 0; i < layer.team.workers; ++i) {
      workers_.push_back(std::make_unique<WinogradWorker>(layer, shared_, work, workspace_));
    }
  }

  void prepare(const ParameterViews& parameters, const ParameterViews& gradients) override {
    gradients_ = gradients;
    workspace_.clear(layer_.threads);
    shared_.fill(layer_, parameters);
  }

  void finish() override {
    const Tiling& t = layer_.tiling;
    if (gradients_.weight.defined()) {
      reduce_filters(t, sum(&WinogradWorker::dfilters).data, gradients_.weight.frame(),
                     layer_.threads);
    }
    if (gradients_.bias.defined()) {
      from_blocks(t, sum(&WinogradWorker::dbias).data, kGates, gradients_.bias.frame());
    }
    if (gradients_.peephole.defined()) {
      const Buffer total{sum(&WinogradWorker::dpeepholes).data, shared_.peepholes.size};
      for (Index tile = 1; tile < layer_.block; ++tile) {
        add_to(total, {total.data + tile * total.size, total.size}, 1);
      }
      from_blocks(t, total.data, kPeepholes, gradients_.peephole.frame());
    }
  }

 private:
  const Winograd& layer_;
  Shared shared_;
  ParameterViews gradients_;
};

std::unique_ptr<Pass> Winograd::start(const Work& work, Host& host) const {
  return std::make_unique<WinogradPass>(*this, work, host);
}

}  // namespace

bool winograd_applies(const LayerShape& shape, const CpuKernels& kernels) {
  return find_transforms(shape, kernels) != nullptr;
}

Index winograd_cost(const LayerShape& shape, const CpuKernels& kernels) {
  // Each is the time of one vector of work, in multiply-adds.
  constexpr Index kTileTransform = 10;
  constexpr Index kGateCost = 60;
  constexpr Index kFilterTransform = 40;
  constexpr Index kFilterRead = 8;
  const Tiling t(shape, kernels, *find_transforms(shape, kernels));
  const Index filters = t.points * t.gate_vectors * t.depth;
  const Index per_tile = filters + kTileTransform * t.points * (t.gate_vectors + t.vectors);
  return t.tiles * per_tile + kGateCost * shape.pixels() * t.h_vectors +
         filters * (kFilterRead + kFilterTransform / shape.steps) / shape.batch;
}

std::shared_ptr<const Backend> make_winograd(const LayerShape& shape, const CpuKernels& kernels,
                                             int threads) {
  return std::make_shared<Winograd>(shape, kernels, threads);
}

}  // namespace torchmem::convlstm::cpu
