// Each channel is one flat plane, with padding between its rows. A kernel tap is then a constant
// offset, and a convolution is a matrix product whose right-hand rows are shifted planes. The bias
// is the weight of one more plane, the mask of ones that marks the grid.
#include "core/convlstm/cpu/planar.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include "core/convlstm/cpu/halo.h"
#include "core/convlstm/cpu/parallel.h"
#include "core/convlstm/cpu/worker.h"
#include "core/kernels/gate_math.h"

namespace torchmem::convlstm::cpu {
namespace {

using kernels::CpuKernels;
using kernels::kGates;
using kernels::kPeepholes;
using kernels::kTapeValues;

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

struct Planar final : Backend {
  Planar(const LayerShape& layer, const CpuKernels& cpu, int threads)
      : shape(layer), kernels(cpu), canvas(layer, cpu.lanes) {
    const Index cost = planar_cost(shape, kernels);
    const Index floats = gates * depth + (3 * channels + gates) * canvas.plane;
    team = make_team(shape.batch, threads, cost, floats * Index{sizeof(float)});
    group =
        std::min(ceil_div(kGroupCost * team.helpers, cost), ceil_div(shape.batch, team.workers));
  }

  const char* name() const override { return "planar"; }
  Partition partition() const override { return {team.workers, group, shape.hidden * unit_tape()}; }
  std::unique_ptr<Pass> start(const Parameters& parameters, const Work& work) const override;

  Index workspace(const Work& work) const override {
    const Index planes = 1 + channels + gates + (work.forward ? shape.hidden : 0) +
                         (work.backward ? channels + shape.hidden : 0);
    const Index copies = (work.forward ? 1 : 0) + (work.backward ? 1 : 0) +
                         (work.parameter_gradients ? team.workers : 0);
    return team.workers * group * planes * canvas.plane + copies * gates * depth;
  }

  Index unit_tape() const { return canvas.vectors * kTapeValues * kernels.lanes; }

  const LayerShape shape;
  const CpuKernels& kernels;
  const Canvas canvas;
  const Index gates = kGates * shape.hidden;
  const Index channels = shape.inputs + shape.hidden;
  const Index depth = 1 + channels * shape.taps();
  Team team;
  Index group = 1;
};

// What the workers of a pass share and only read.
struct Shared {
  Shared(const Planar& layer, const Parameters& parameters, const Work& work)
      : halo(circular_halo(layer.shape.axes, layer.canvas.strides)) {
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

    const at::Tensor& weight = parameters.weight;
    if (work.forward) {
      const at::Tensor bias =
          parameters.bias.defined() ? parameters.bias : at::zeros({layer.gates}, weight.options());
      forward = at::cat({bias.unsqueeze(1), weight.reshape({layer.gates, -1})}, 1).contiguous();
    }
    if (work.backward) backward = weight.transpose(0, 1).contiguous();
    if (parameters.peephole.defined()) {
      peepholes =
          parameters.peephole.t().unsqueeze(2).expand({-1, -1, layer.kernels.lanes}).contiguous();
    }
  }

  std::vector<HaloCell> halo;
  std::vector<Index> input_offsets;  // of the mask, then of each tap of each input plane
  std::vector<Index> gate_offsets;   // of each mirrored tap of each gate plane
  at::Tensor forward;                // (gates, depth)
  at::Tensor backward;               // (channels, gates, taps)
  at::Tensor peepholes;              // (hidden, kPeepholes, lanes)
};

class PlanarWorker final : public Worker {
 public:
  PlanarWorker(const Planar& layer, const Shared& shared, const Work& work)
      : layer_(layer),
        shared_(shared),
        kernels_(layer.kernels),
        canvas_(layer.canvas),
        threads_(layer.team.helpers),
        inputs_(new_planes(1 + layer.channels)),
        z_(new_planes(layer.gates)),
        c_(new_planes(work.forward ? layer.shape.hidden : 0)),
        dinputs_(new_planes(work.backward ? layer.channels : 0)),
        dc_(new_planes(work.backward ? layer.shape.hidden : 0)) {
    if (work.parameter_gradients) dweight = zeros(layer.gates * layer.depth, threads_);
    if (work.backward && shared.peepholes.defined()) {
      dpeepholes = zeros(layer.group * shared.peepholes.numel(), 1);
    }
    std::vector<float> ones(layer.shape.pixels(), 1.0F);
    for (Index sample = 0; sample < layer.group; ++sample) {
      copy_plane(ones.data(), plane(inputs_, sample, 0), true, false);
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

  Planes new_planes(Index count) const {
    return {zeros(layer_.group * count * canvas_.plane, threads_), count};
  }

  float* plane(const Planes& planes, Index sample, Index channel) const {
    return planes.buffer.data() + (sample * planes.count + channel) * canvas_.plane +
           canvas_.margin;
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
      default:
        return {dc_, 0, hidden};
    }
  }

  void copy_plane(float* dense, float* padded, bool to_padded, bool add) const {
    const std::vector<Axis>& axes = layer_.shape.axes;
    const std::size_t rank = axes.size();
    const Index cols = axes.back().size;
    const Index rows = rank > 1 ? axes[rank - 2].size : 1;
    const Index pitch = rank > 1 ? canvas_.strides[rank - 2] : 0;
    for (Index slice = 0; slice < (rank > 2 ? axes[0].size : 1); ++slice) {
      if (to_padded) {
        kernels_.copy_rows(dense, cols, padded, pitch, rows, cols, add);
      } else {
        kernels_.copy_rows(padded, pitch, dense, cols, rows, cols, add);
      }
      dense += rows * cols;
      padded += canvas_.strides[0];
    }
  }

  void copy(Field field, Frames frames, Index samples, bool to_padded, bool add) const {
    const Channels part = channels(field);
    const Index pixels = layer_.shape.pixels();
    for_each(threads_, samples, part.count, [&](Index sample, Index channel) {
      copy_plane(frames[sample] + channel * pixels,
                 plane(part.planes, sample, part.first + channel), to_padded, add);
    });
  }

  void load(Field field, Frames from, Index samples, bool add) override {
    copy(field, from, samples, true, add);
  }

  void store(Field field, Frames to, Index samples) override {
    copy(field, to, samples, false, false);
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
      kernels_.gemm({out.count, vectors, depth, weights, weight_row, 1,
                     plane(in, sample, 0) + first * lanes, 0, lanes,
                     plane(out.planes, sample, out.first) + first * lanes, canvas_.plane, lanes,
                     false, offsets});
    });
  }

  void run_gates(void (*kernel)(const kernels::PlaneGates&), const Step& step, const Channels& h,
                 const Planes& c) const {
    const Index hidden = layer_.shape.hidden;
    const Index unit_peepholes = kPeepholes * kernels_.lanes;
    const float* peepholes = floats_or_null(shared_.peepholes);
    for_each(threads_, step.samples, hidden, [&](Index sample, Index unit) {
      kernel({canvas_.vectors, plane(inputs_, sample, 0), plane(z_, sample, unit),
              hidden * canvas_.plane, plane(h.planes, sample, h.first + unit),
              plane(c, sample, unit), offset_or_null(step.tape[sample], unit * layer_.unit_tape()),
              offset_or_null(peepholes, unit * unit_peepholes),
              offset_or_null(dpeepholes.data(), (sample * hidden + unit) * unit_peepholes)});
    });
  }

  // The columns of the weights that meet a plane other than zeros.
  Index live_depth(const Step& step) const {
    return step.has_h ? layer_.depth : 1 + layer_.shape.inputs * layer_.shape.taps();
  }

  void step_forward(const Step& step) override {
    wrap({inputs_, 1, layer_.channels}, step.samples);
    convolve(shared_.forward.const_data_ptr<float>(), layer_.depth, inputs_,
             shared_.input_offsets.data(), live_depth(step), {z_, 0, layer_.gates}, step.samples);
    run_gates(kernels_.plane_forward, step, channels(Field::kH), c_);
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
          const Index row = task % layer_.shape.hidden * kGates;
          const Index column = task / layer_.shape.hidden * kDotColumns;
          kernels_.dot_products({kGates, std::min(kDotColumns, depth - column), vectors,
                                 plane(z_, i / pieces, row) + first * kernels_.lanes, canvas_.plane,
                                 plane(inputs_, i / pieces, 0) + first * kernels_.lanes,
                                 shared_.input_offsets.data() + column,
                                 dweight.data() + row * layer_.depth + column, layer_.depth});
        }
      }
    });
  }

  void step_backward(const Step& step) override {
    run_gates(kernels_.plane_backward, step, channels(Field::kDh), dc_);
    // This comes first, while the gates' gradients are still zero outside the grid.
    if (dweight.data() != nullptr) {
      wrap({inputs_, 1, layer_.channels}, step.samples);
      add_weight_gradient(step);
    }
    const Index first = step.wants_dx ? 0 : layer_.shape.inputs;
    const Index end = step.wants_dh ? layer_.channels : layer_.shape.inputs;
    if (first == end) return;
    wrap({z_, 0, layer_.gates}, step.samples);
    const auto depth = static_cast<Index>(shared_.gate_offsets.size());
    convolve(shared_.backward.const_data_ptr<float>() + first * depth, depth, z_,
             shared_.gate_offsets.data(), depth, {dinputs_, first, end - first}, step.samples);
  }

  const Planar& layer_;
  const Shared& shared_;
  const CpuKernels& kernels_;
  const Canvas& canvas_;
  const int threads_;
  const Planes inputs_;  // the mask, x, h
  const Planes z_;       // the gates before their activations, or their gradients
  const Planes c_;
  const Planes dinputs_;  // dx, dh
  const Planes dc_;
};

class PlanarPass final : public WorkerPass<PlanarWorker> {
 public:
  PlanarPass(const Planar& layer, const Parameters& parameters, const Work& work)
      : layer_(layer), shared_(layer, parameters, work) {
    for (int i = 0; i < layer.team.workers; ++i) {
      workers_.push_back(std::make_unique<PlanarWorker>(layer, shared_, work));
    }
  }

  Parameters parameter_gradients() override {
    const at::Tensor total = sum(&PlanarWorker::dweight).view({layer_.gates, layer_.depth});
    Parameters gradients{
        total.slice(1, 1).reshape(layer_.shape.with_kernel({layer_.gates, layer_.channels})),
        total.select(1, 0),
        {}};
    if (shared_.peepholes.defined()) {
      gradients.peephole = sum(&PlanarWorker::dpeepholes)
                               .view({layer_.group, layer_.shape.hidden, kPeepholes, -1})
                               .sum(at::IntArrayRef{0, 3})
                               .t();
    }
    return gradients;
  }

 private:
  const Planar& layer_;
  const Shared shared_;
};

std::unique_ptr<Pass> Planar::start(const Parameters& parameters, const Work& work) const {
  return std::make_unique<PlanarPass>(*this, parameters, work);
}

}  // namespace

Index planar_cost(const LayerShape& shape, const CpuKernels& kernels) {
  constexpr Index kGateCost = 60;
  const Index per_unit = kGates * (shape.inputs + shape.hidden) * shape.taps() + kGateCost;
  return Canvas(shape, kernels.lanes).vectors * shape.hidden * per_unit;
}

std::shared_ptr<const Backend> make_planar(const LayerShape& shape, const CpuKernels& kernels,
                                           int threads) {
  return std::make_shared<Planar>(shape, kernels, threads);
}

}  // namespace torchmem::convlstm::cpu
