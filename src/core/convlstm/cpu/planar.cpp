// Each channel is one flat plane, with padding between its rows. A kernel tap is then a constant
// offset, and a convolution is a matrix product whose right-hand rows are shifted planes. The bias
// is the weight of one more plane, the mask of ones that marks the grid.
#include "core/convlstm/cpu/planar.h"

#include <numeric>

#include "core/convlstm/cpu/halo.h"
#include "core/convlstm/cpu/parallel.h"
#include "core/convlstm/cpu/worker.h"

namespace torchmem::convlstm::cpu {
namespace {

using kernels::CpuKernels;
using kernels::kColumns;
using kernels::kPeepholes;

constexpr Index kChunkVectors = 4;     // the pixels that one product covers
constexpr Index kDotVectors = 96;      // four planes of this length fit the first-level cache
constexpr Index kDotColumns = 36;      // the weights of four gate rows that one task sums
constexpr Index kGroupCost = 200'000;  // vector operations that make a span worth its set-up

struct Canvas {
  Canvas(const LayerShape& shape, Index lanes) : strides(shape.axes.size()) {
    Index last = 0;
    for (Index i = static_cast<Index>(strides.size()) - 1, stride = 1; i >= 0; --i) {
      const Axis& axis = shape.axes[i];
      strides[i] = stride;
      last += (axis.size - 1) * stride;
      margin += axis.after() * stride;
      // Neighbouring rows share their zeros, but not their wrapped cells.
      stride *= axis.size + (axis.circular ? 2 : 1) * axis.after();
    }
    margin = round_up(margin, lanes);
    vectors = ceil_div(last + 1, lanes);
    // An odd number of vectors keeps planes out of each other's cache sets.
    plane = ((vectors + 2 * margin / lanes) | 1) * lanes;
  }

  std::vector<Index> strides;
  Index margin = 0;   // before the grid's first cell
  Index vectors = 0;  // from its first cell to its last
  Index plane = 0;
};

struct Planar final : CpuBackend {
  Planar(const LayerShape& layer, const CpuKernels& cpu, Type type, int thread_count)
      : CpuBackend(type),
        shape(layer),
        kernels(cpu),
        threads(thread_count),
        canvas(layer, cpu.lanes) {
    const Index cost = planar_cost(shape, kernels);
    const Index floats = gates * depth + (3 * channels + gates) * canvas.plane;
    team = make_team(shape.batch, threads, cost, floats * Index{sizeof(float)});
    group =
        std::min(ceil_div(kGroupCost * team.helpers, cost), ceil_div(shape.batch, team.workers));
  }

  const char* name() const override { return "planar"; }
  Index tape_size() const override { return shape.hidden * unit_tape(); }
  std::unique_ptr<Pass> start(const Work& work, Host& host) const override;

  Index unit_tape() const { return canvas.vectors * shape.traits().tape_values * kernels.lanes; }

  // Where an element of (kPeepholes, hidden) has its vector in (hidden, kPeepholes, lanes).
  Index peephole_offset(Index element) const {
    return (element % shape.hidden * kPeepholes + element / shape.hidden) * kernels.lanes;
  }

  const LayerShape shape;
  const CpuKernels& kernels;
  const int threads;
  const Canvas canvas;
  const Index gates = kColumns * shape.hidden;
  const Index channels = shape.inputs + shape.hidden;
  const Index depth = 1 + channels * shape.taps();
  Team team;
  Index group = 1;
};

// What the workers of a pass share and only read.
struct Shared {
  Shared(const Planar& layer, const Work& work, Workspace& space)
      : forward(space.floats(work.forward ? layer.gates * layer.depth : 0)),
        backward(space.floats(work.backward ? layer.shape.weight_size() : 0)),
        peepholes(space.floats(work.peephole ? layer.shape.hidden * kPeepholes * layer.kernels.lanes
                                             : 0)) {}

  void find_offsets(const Planar& layer) {
    halo = circular_halo(layer.shape.axes, layer.canvas.strides, true);
    std::vector<Index> taps{0};
    for (std::size_t i = 0; i < layer.shape.axes.size(); ++i) {
      const Axis& axis = layer.shape.axes[i];
      std::vector<Index> wider;
      for (const Index tap : taps) {
        for (Index k = 0; k < axis.kernel; ++k) {
          wider.push_back(tap + (k * axis.dilation - axis.before()) * layer.canvas.strides[i]);
        }
      }
      taps = std::move(wider);
    }
    input_offsets.push_back(0);
    for (Index channel = 1; channel <= layer.channels; ++channel) {
      for (const Index tap : taps) input_offsets.push_back(channel * layer.canvas.plane + tap);
    }
    for (Index gate = 0; gate < layer.gates; ++gate) {
      for (const Index tap : taps) gate_offsets.push_back(gate * layer.canvas.plane - tap);
    }
  }

  void arrange(const Planar& layer, const ParameterViews& parameters) const {
    const float* bias = parameters.bias.frame();
    const Index taps = layer.shape.taps();
    for_each(threads_for(layer.shape.weight_size(), layer.threads), layer.gates, [&](Index gate) {
      const float* row = parameters.weight.frame() + gate * layer.channels * taps;
      if (forward.size > 0) {
        forward.data[gate * layer.depth] = bias != nullptr ? bias[gate] : 0;
        std::copy_n(row, layer.depth - 1, forward.data + gate * layer.depth + 1);
      }
      if (backward.size > 0) {
        layer.kernels.copy_rows(row, taps, backward.data + gate * taps, layer.gates * taps,
                                layer.channels, taps, false);
      }
    });
    for (Index i = 0; i < parameters.peephole.size; ++i) {
      std::fill_n(peepholes.data + layer.peephole_offset(i), layer.kernels.lanes,
                  parameters.peephole.frame()[i]);
    }
  }

  std::vector<HaloCell> halo;
  std::vector<Index> input_offsets;  // of the mask, then of each tap of each input plane
  std::vector<Index> gate_offsets;   // of each mirrored tap of each gate plane
  const Buffer forward;              // (gates, depth)
  const Buffer backward;             // (channels, gates, taps)
  const Buffer peepholes;            // (hidden, kPeepholes, lanes)
};

class PlanarWorker final : public Worker {
 public:
  PlanarWorker(const Planar& layer, const Shared& shared, const Work& work, Workspace& space)
      : Worker(layer.shape),
        layer_(layer),
        shared_(shared),
        kernels_(layer.kernels),
        canvas_(layer.canvas),
        threads_(layer.team.helpers),
        inputs_(new_planes(space, 1 + layer.channels)),
        z_(new_planes(space, layer.gates)),
        c_(new_planes(space, needs_c(layer.shape, work) ? layer.shape.hidden : 0)),
        dinputs_(new_planes(space, work.backward ? layer.channels : 0)),
        dc_(new_planes(space, work.backward ? layer.shape.hidden : 0)),
        dropout_mask_(new_planes(space, layer.shape.masks_h ? layer.shape.hidden : 0)) {
    if (work.parameter_gradients) dweight = space.zeros(layer.gates * layer.depth);
    if (work.backward) dpeepholes = space.zeros(layer.group * shared.peepholes.size);
  }

  void draw_masks() const {
    std::vector<float> ones(layer_.shape.pixels(), 1.0F);
    for (Index sample = 0; sample < layer_.group; ++sample) {
      copy_plane({ones.data()}, 0, plane(inputs_, sample, 0), true, false);
    }
  }

  Buffer dweight;     // (gates, depth)
  Buffer dpeepholes;  // (group, hidden, kPeepholes, lanes)

 private:
  struct Planes {
    Buffer buffer;  // [group][count][plane]
    Index count;
  };

  struct Channels {
    const Planes& planes;
    Index first, count;
  };

  Planes new_planes(Workspace& space, Index count) const {
    return {space.zeros(layer_.group * count * canvas_.plane), count};
  }

  float* plane(const Planes& planes, Index sample, Index channel) const {
    return planes.buffer.data + (sample * planes.count + channel) * canvas_.plane + canvas_.margin;
  }

  Channels channels(Field field) const {
    const Index inputs = layer_.shape.inputs;
    const Index hidden = layer_.shape.hidden;
    switch (field) {
      case Field::kX:
        return {inputs_, 1, inputs};
      case Field::kH:
        return {inputs_, 1 + inputs, hidden};
      case Field::kC:
        return {c_, 0, hidden};
      case Field::kDx:
        return {dinputs_, 0, inputs};
      case Field::kDh:
        return {dinputs_, inputs, hidden};
      case Field::kMask:
        return {dropout_mask_, 0, hidden};
      default:
        return {dc_, 0, hidden};
    }
  }

  void copy_plane(const Frames& dense, Index first, float* padded, bool to_padded, bool add) const {
    const kernels::Transfers& format = transfers(kernels_, dense.type);
    const std::vector<Axis>& axes = layer_.shape.axes;
    const std::size_t rank = axes.size();
    const Index cols = axes.back().size;
    const Index rows = rank > 1 ? axes[rank - 2].size : 1;
    const Index pitch = rank > 1 ? canvas_.strides[rank - 2] : 0;
    for (Index slice = 0; slice < (rank > 2 ? axes[0].size : 1); ++slice) {
      const kernels::Rows job{dense.at(0, first + slice * rows * cols), padded, rows, cols, pitch};
      to_padded ? format.read_rows(job, add) : format.write_rows(job);
      padded += canvas_.strides[0];
    }
  }

  void copy(Field field, const Frames& frames, Index samples, bool to_padded, bool add) const {
    const Channels part = channels(field);
    const Index pixels = layer_.shape.pixels();
    for_each(threads_, samples, part.count, [&](Index sample, Index channel) {
      copy_plane(frames, sample * frames.stride + channel * pixels,
                 plane(part.planes, sample, part.first + channel), to_padded, add);
    });
  }

  void load(Field field, const Frames& from, Index samples, bool add) override {
    copy(field, from, samples, true, add);
  }

  void store(Field field, const Frames& to, Index samples) override {
    copy(field, to, samples, false, false);
  }

  void apply_mask(Field field, Index samples) override {
    const Channels part = channels(field);
    for_each(threads_, samples, part.count, [&](Index sample, Index channel) {
      kernels_.multiply(plane(part.planes, sample, part.first + channel),
                        plane(dropout_mask_, sample, channel), canvas_.vectors);
    });
  }

  void wrap(const Channels& part, Index samples) const {
    if (shared_.halo.empty()) return;
    for_each(threads_, samples, part.count, [&](Index sample, Index channel) {
      float* cells = plane(part.planes, sample, part.first + channel);
      for (const HaloCell& cell : shared_.halo) cells[cell.at] = cells[cell.source];
    });
  }

  // Sets `out` to the product of the weights' rows and the planes of `in` shifted by `offsets`.
  void convolve(const float* weights, Index weight_row, const Planes& in, const Index* offsets,
                Index depth, const Channels& out, Index samples) const {
    const Index lanes = kernels_.lanes;
    const Index chunks = ceil_div(canvas_.vectors, kChunkVectors);
    for_each(threads_, samples, chunks, [&](Index sample, Index chunk) {
      const Index first = canvas_.vectors * chunk / chunks;
      const Index vectors = canvas_.vectors * (chunk + 1) / chunks - first;
      kernels::Gemm job{kernels::Form::kShifted, out.count, vectors, depth};
      job.a = {weights, weight_row, 1};
      job.b = {plane(in, sample, 0) + first * lanes, 0, lanes};
      job.c = {plane(out.planes, sample, out.first) + first * lanes, canvas_.plane, lanes};
      job.b_offsets = offsets;
      kernels_.gemm(job);
    });
  }

  void run_gates(decltype(kernels::GateFunctions::plane_forward) kernel, const Step& step,
                 const Channels& h, const Planes& c) const {
    const Channels before = channels(step.h_before);
    const Index hidden = layer_.shape.hidden;
    const Index unit_peepholes = kPeepholes * kernels_.lanes;
    const float* peepholes = shared_.peepholes.data;
    for_each(threads_, step.samples, hidden, [&](Index sample, Index unit) {
      kernel(
          layer_.shape.cell,
          {canvas_.vectors, plane(inputs_, sample, 0), plane(z_, sample, unit),
           hidden * canvas_.plane, plane(h.planes, sample, h.first + unit), plane(c, sample, unit),
           offset_or_null(step.tape_of(sample), unit * layer_.unit_tape()),
           offset_or_null(peepholes, unit * unit_peepholes),
           offset_or_null(dpeepholes.data, (sample * hidden + unit) * unit_peepholes),
           step.has_h ? plane(before.planes, sample, before.first + unit) : nullptr});
    });
  }

  // The columns of the weights that meet a plane other than zeros.
  Index live_depth(const Step& step) const {
    return step.has_h ? layer_.depth : 1 + layer_.shape.inputs * layer_.shape.taps();
  }

  void step_forward(const Step& step) override {
    wrap({inputs_, 1, layer_.channels}, step.samples);
    convolve(shared_.forward.data, layer_.depth, inputs_, shared_.input_offsets.data(),
             live_depth(step), {z_, 0, layer_.gates}, step.samples);
    run_gates(gates_.plane_forward, step, channels(Field::kH), c_);
  }

  void add_weight_gradient(const Step& step) const {
    const Index depth = live_depth(step);
    const Index pieces = ceil_div(canvas_.vectors, kDotVectors);
    const Index blocks = ceil_div(depth, kDotColumns);
    for_ranges(threads_, blocks * layer_.shape.hidden, [&](Index begin, Index end) {
      for (Index i = 0; i < step.samples * pieces; ++i) {
        const Index first = canvas_.vectors * (i % pieces) / pieces;
        const Index vectors = canvas_.vectors * (i % pieces + 1) / pieces - first;
        for (Index task = begin; task < end; ++task) {
          const Index row = task % layer_.shape.hidden * kColumns;
          const Index column = task / layer_.shape.hidden * kDotColumns;
          kernels_.dot_products({kColumns, std::min(kDotColumns, depth - column), vectors,
                                 plane(z_, i / pieces, row) + first * kernels_.lanes, canvas_.plane,
                                 plane(inputs_, i / pieces, 0) + first * kernels_.lanes,
                                 shared_.input_offsets.data() + column,
                                 dweight.data + row * layer_.depth + column, layer_.depth});
        }
      }
    });
  }

  void step_backward(const Step& step) override {
    run_gates(gates_.plane_backward, step, channels(Field::kDh), dc_);
    // This comes first, while the gates' gradients are still zero outside the grid.
    if (dweight.data != nullptr) {
      wrap({inputs_, 1, layer_.channels}, step.samples);
      add_weight_gradient(step);
    }
    const Index first = step.wants_dx ? 0 : layer_.shape.inputs;
    const Index end = step.wants_dh ? layer_.channels : layer_.shape.inputs;
    if (first == end) return;
    wrap({z_, 0, layer_.gates}, step.samples);
    const auto depth = static_cast<Index>(shared_.gate_offsets.size());
    convolve(shared_.backward.data + first * depth, depth, z_, shared_.gate_offsets.data(), depth,
             {dinputs_, first, end - first}, step.samples);
  }

  const Planar& layer_;
  const Shared& shared_;
  const CpuKernels& kernels_;
  const kernels::GateFunctions& gates_ = kernels_.gates(layer_.shape.cell);
  const Canvas& canvas_;
  const int threads_;
  const Planes inputs_;  // the mask, x, h
  const Planes z_;       // the gates before their activations, or their gradients
  const Planes c_;
  const Planes dinputs_;  // dx, dh
  const Planes dc_;
  const Planes dropout_mask_;
};

class PlanarPass final : public WorkerPass<PlanarWorker> {
 public:
  PlanarPass(const Planar& layer, const Work& work, Host& host)
      : WorkerPass(layer.team, layer.group, host), layer_(layer), shared_(layer, work, workspace_) {
    for (int i = 0; i < layer.team.workers; ++i) {
      workers_.push_back(std::make_unique<PlanarWorker>(layer, shared_, work, workspace_));
    }
  }

  void prepare(const ParameterViews& parameters, const ParameterViews& gradients) override {
    gradients_ = gradients;
    workspace_.clear(layer_.threads);
    shared_.find_offsets(layer_);
    shared_.arrange(layer_, parameters);
    for (const auto& worker : workers_) worker->draw_masks();
  }

  void finish() override {
    if (!gradients_.weight.defined()) return;
    const float* total = sum(&PlanarWorker::dweight).data;
    const Index depth = layer_.depth;
    const auto copy_columns = [&](Index first, Index count, const View& to) {
      layer_.kernels.copy_rows(total + first, depth, to.frame(), count, layer_.gates, count, false);
    };
    copy_columns(1, depth - 1, gradients_.weight);
    if (gradients_.bias.defined()) copy_columns(0, 1, gradients_.bias);
    if (gradients_.peephole.defined()) sum_peepholes(sum(&PlanarWorker::dpeepholes).data);
  }

 private:
  // Adds the workers' shares up, in order, in the first one's buffer.
  const Buffer& sum(Buffer PlanarWorker::* share) const {
    const Buffer& total = *workers_[0].*share;
    for (std::size_t i = 1; i < workers_.size(); ++i) {
      add_to(total, *workers_[i].*share, layer_.threads);
    }
    return total;
  }

  // Over the samples of a group and over the lanes.
  void sum_peepholes(const float* shares) const {
    for (Index i = 0; i < gradients_.peephole.size; ++i) {
      double total = 0;
      for (Index sample = 0; sample < layer_.group; ++sample) {
        const float* lanes = shares + sample * shared_.peepholes.size + layer_.peephole_offset(i);
        total = std::accumulate(lanes, lanes + layer_.kernels.lanes, total);
      }
      gradients_.peephole.frame()[i] = static_cast<float>(total);
    }
  }

  const Planar& layer_;
  Shared shared_;
  ParameterViews gradients_;
};

std::unique_ptr<Pass> Planar::start(const Work& work, Host& host) const {
  return std::make_unique<PlanarPass>(*this, work, host);
}

}  // namespace

Index planar_cost(const LayerShape& shape, const CpuKernels& kernels) {
  const Index per_unit = kColumns * (shape.inputs + shape.hidden) * shape.taps() + kGateCost;
  return Canvas(shape, kernels.lanes).vectors * shape.hidden * per_unit;
}

std::shared_ptr<const Backend> make_planar(const LayerShape& shape, const CpuKernels& kernels,
                                           Type type, int threads) {
  return std::make_shared<Planar>(shape, kernels, type, threads);
}

}  // namespace torchmem::convlstm::cpu
