#include "core/convlstm/dry_run.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "core/convlstm/chunking.h"
#include "core/convlstm/op/batching.h"
#include "core/convlstm/op/folding.h"
#include "core/convlstm/sequence.h"
#include "core/error.h"

namespace torchmem::convlstm {
namespace {

// Keeps every count of bytes within 64 bits.
constexpr double kMostValues = 1e14;

// Bytes that count as allocated while a copy of this lives.
using Lease = std::shared_ptr<void>;

class CountingHost final : public Host {
 public:
  explicit CountingHost(Index room) : room_(room) {}

  Lease lease(Index bytes) {
    peak = std::max(peak, allocated += bytes);
    return {this, [bytes](CountingHost* host) { host->allocated -= bytes; }};
  }
  Block allocate(Type type, Index count) override { return {lease(count * size_of(type))}; }
  Index headroom(Index wanted) override { return std::min(wanted, room_ - allocated); }

  Index allocated = 0;
  Index peak = 0;

 private:
  const Index room_;
};

// Stands for the backend on ATen's convolutions, whose results LibTorch allocates.
class ChunkedOutline final : public Backend {
 public:
  ChunkedOutline(ChunkedLayer layer, CountingHost& host) : layer_(std::move(layer)), host_(host) {}

  const char* name() const override { return "outline"; }
  Type type() const override { return layer_.type; }
  Index tape_size() const override { return layer_.shape.tape_size(); }
  std::unique_ptr<Pass> start(const Work& work, Host& host) const override {
    const Chunking chunking = choose_chunking(layer_, work, host);
    return std::make_unique<IdlePass>(chunking.group, host_.lease(chunking.bytes));
  }

 private:
  struct IdlePass final : Pass {
    IdlePass(Index samples, Lease bytes) : group(samples), results(std::move(bytes)) {}
    Partition partition() const override { return {1, group}; }
    void prepare(const ParameterViews&, const ParameterViews&) override {}
    void forward(int, const Span&, const View&) override {}
    void backward(int, const Span&, const SpanGradients&) override {}
    void assign(const View&, const View&) override {}
    void finish() override {}

    const Index group;
    const Lease results;
  };

  const ChunkedLayer layer_;
  CountingHost& host_;
};

struct DryTensor {
  Index bytes = 0;
  Lease data;
  std::shared_ptr<Lease> gradient;  // where it waits for its node; null if none is wanted
  bool is_spilled = false;
};

std::vector<LayerShape> shapes_of(const DryStack& stack, const Sizes& x) {
  std::vector<LayerSizes> sizes;
  sizes.reserve(stack.layers.size());
  for (const DryLayer& layer : stack.layers) sizes.push_back(layer.sizes);
  std::vector<LayerShape> shapes = layer_shapes(sizes, stack.circular, x);
  for (LayerShape& shape : shapes) shape.masks_h = stack.dropout.recurrent > 0;
  return shapes;
}

// The operations of wiring.h. As in autograd, each leaves a node that holds what backward needs,
// and the nodes run last first, each dying as it ends.
class DryOperations {
 public:
  DryOperations(const DryStack& stack, const Sizes& x, const DryDevice& device, CountingHost& host)
      : stack_(stack), x_(x), shapes_(shapes_of(stack, x)), device_(device), host_(host) {}

  std::vector<LayerResult<DryTensor>> forward() {
    const Index values = std::accumulate(x_.begin(), x_.end(), Index{1}, std::multiplies<>());
    return run_layers(*this, stack_.layers.size(), stack_.returns,
                      DryTensor{values * size_of(stack_.type), {}, {}});
  }

  void backward(const DryTensor& root) {
    *root.gradient = host_.lease(root.bytes);
    for (; !nodes_.empty(); nodes_.pop_back()) nodes_.back()();
  }

  std::size_t directions(std::size_t layer) const { return stack_.layers[layer].directions; }

  LayerResult<DryTensor> run(std::size_t index, Index /*direction*/, DryTensor x) {
    const DryLayer& layer = stack_.layers[index];
    const LayerShape& shape = shapes_[index];
    const bool folds = op::has_strides(layer.sizes.strides);
    if (stack_.dropout.input > 0) x = map(x, tensor(x.bytes / shape.steps, false));
    if (folds) x = map(x, {});
    const bool has_node = layer.trains || x.gradient;
    const Plan plan =
        plan_layer(shape, backend(shape, layer.peephole), has_node, stack_.options.memory,
                   [&](Index wanted) { return host_.headroom(wanted); });
    const Index width = size_of(stack_.type);
    const Index state_width = size_of(state_type(stack_.type));
    const Index state = shape.batch * shape.state_size();
    LayerResult<DryTensor> out{tensor(shape.steps * state * width, has_node),
                               tensor(state * width, has_node),
                               tensor(state * state_width, has_node)};
    const Index widened = plan.backend->weight_type() != stack_.type ? shape.weight_size() : 0;
    const Index rewritten = folds || !shape.traits().is_dense() ? shape.weight_size() : 0;
    const DryTensor kept = tensor((shape.batch * plan.kept_size() + widened) * state_width +
                                      (rewritten + (shape.masks_h ? state : 0)) * width,
                                  false);
    rehearse_forward(plan, layer.peephole, host_);
    if (shape.traits().carries_output) out.c = unheld(out.c);
    if (!has_node) return out;

    const bool returns_y = index + 1 < stack_.layers.size() || stack_.returns != Returns::kNone;
    // Backward needs the data of y, but not those of h and c.
    nodes_.emplace_back([this, &layer, plan, x = save(x), state_width, returns_y, kept = save(kept),
                         y = save(out.y), h = unheld(out.h), c = unheld(out.c)] {
      const Lease saved[] = {unpack(x), unpack(y), unpack(kept)};
      const Lease upstream[] = {returns_y ? take_gradient(y) : Lease(), take_gradient(h),
                                take_gradient(c)};
      const Lease dx = host_.lease(x.gradient ? x.bytes : 0);
      const Lease dweight = host_.lease(layer.trains ? plan.shape.weight_size() * state_width : 0);
      rehearse_backward(plan, layer.peephole, layer.trains, host_);
      pass_on(dx, x.gradient);
    });
    return out;
  }

  DryTensor reverse(const DryTensor& series) { return map(series, {}); }

  DryTensor drop(const DryTensor& series) {
    if (stack_.dropout.between_layers == 0) return series;
    // The mask has the series' type on a CPU, and one byte for each value elsewhere.
    return map(series, tensor(series.bytes / (device_.is_cpu ? 1 : size_of(stack_.type)), false));
  }

  // The parts' gradients are views of the whole's.
  DryTensor join(const DryTensor& first, const DryTensor& second, Index /*dim*/) {
    DryTensor whole = tensor(first.bytes + second.bytes, first.gradient != nullptr);
    if (!whole.gradient) return whole;
    nodes_.emplace_back([from = whole.gradient, a = first.gradient, b = second.gradient] {
      const Lease gradient = std::move(*from);
      pass_on(gradient, a);
      pass_on(gradient, b);
    });
    return whole;
  }

 private:
  // A second gradient is added to the first, in place.
  static void pass_on(const Lease& gradient, const std::shared_ptr<Lease>& to) {
    if (to && !*to) *to = gradient;
  }

  Lease take_gradient(const DryTensor& output) {
    if (!*output.gradient && device_.fills_gradients) return host_.lease(output.bytes);
    return std::move(*output.gradient);
  }

  DryTensor tensor(Index bytes, bool takes_gradient) {
    return {bytes, host_.lease(bytes), takes_gradient ? std::make_shared<Lease>() : nullptr};
  }

  static DryTensor unheld(const DryTensor& held) { return {held.bytes, {}, held.gradient}; }

  // What a node keeps of a tensor, and the data again when it runs.
  DryTensor save(const DryTensor& held) const {
    return device_.spills && held.data ? DryTensor{held.bytes, {}, held.gradient, true} : held;
  }
  Lease unpack(const DryTensor& saved) {
    return saved.is_spilled ? host_.lease(saved.bytes) : saved.data;
  }

  // An operation whose result, and whose gradient, are new tensors of its input's size.
  DryTensor map(const DryTensor& input, const DryTensor& mask) {
    DryTensor result = tensor(input.bytes, input.gradient != nullptr);
    if (!input.gradient) return result;
    nodes_.emplace_back([this, mask = save(mask), bytes = input.bytes, from = result.gradient,
                         to = input.gradient] {
      const Lease saved = unpack(mask);
      if (const Lease gradient = std::move(*from)) pass_on(host_.lease(bytes), to);
    });
    return result;
  }

  std::shared_ptr<const Backend> backend(const LayerShape& shape, bool peephole) const {
    if (device_.fused_backend) {
      if (auto own = device_.fused_backend(shape, peephole)) return own;
    }
    if (device_.is_cpu && stack_.type != Type::kFloat64) {
      cpu::Resources resources = device_.resources;
      resources.type = stack_.type;
      if (auto own = cpu::select_backend(shape, stack_.options, resources)) return own;
    }
    const bool fused_gates = device_.is_cpu ? stack_.type == Type::kFloat32 : device_.fused_gates;
    return std::make_shared<ChunkedOutline>(
        ChunkedLayer{shape, stack_.type, device_.is_cpu, fused_gates}, host_);
  }

  const DryStack& stack_;
  const Sizes& x_;
  const std::vector<LayerShape> shapes_;
  const DryDevice& device_;
  CountingHost& host_;
  std::vector<std::function<void()>> nodes_;
};

void check(const DryStack& stack, const Sizes& x) {
  if (stack.layers.empty()) throw InputError("The model must have at least one layer, not none.");
  double channels = 0;
  for (std::size_t i = 0; i < stack.layers.size(); ++i) {
    const LayerSizes& layer = stack.layers[i].sizes;
    check_layer_sizes(i, layer, stack.layers[0].sizes.weight.size(), stack.circular);
    channels += static_cast<double>(layer.weight[1]);
  }
  check_input_sizes(x, true, stack.layers[0].sizes);
  const double values = std::accumulate(x.begin(), x.end(), 1.0, std::multiplies<>());
  if (values / static_cast<double>(x[2]) * channels > kMostValues) {
    throw InputError("The input and the layers' outputs must have at most 1e14 values together, ",
                     "but the input has shape ", sizes_text(x), ".");
  }
}

// As run_streamed() takes it: a chunk of the steps at a time, where outputs are left out.
StepMemory dry_inference(const DryStack& stack, const Sizes& x, const DryDevice& device) {
  const std::vector<LayerShape> shapes = shapes_of(stack, x);
  const auto is_one_way = [](const DryLayer& layer) { return layer.directions == 1; };
  Sizes chunk = x;
  if (stack.returns != Returns::kAll && !stack.dropout.has_masks() &&
      std::all_of(stack.layers.begin(), stack.layers.end(), is_one_way)) {
    chunk[1] = std::min(x[1], op::streamed_steps(shapes));
  }

  CountingHost host(device.room);
  std::vector<LayerResult<DryTensor>> outputs = DryOperations(stack, chunk, device, host).forward();
  if (chunk[1] < x[1]) {
    if (stack.returns == Returns::kLast) {
      outputs.back().y.data =
          host.lease(x[0] * x[1] * shapes.back().state_size() * size_of(stack.type));
    }
    chunk[1] = std::min(chunk[1], x[1] - chunk[1]);
    DryOperations(stack, chunk, device, host).forward();
  }
  return {host.peak, host.peak, host.allocated, 0};
}

}  // namespace

StepMemory dry_run(const DryStack& stack, const Sizes& x, const DryDevice& device) {
  check(stack, x);
  const auto trains = [](const DryLayer& layer) { return layer.trains; };
  if (std::none_of(stack.layers.begin(), stack.layers.end(), trains)) {
    return dry_inference(stack, x, device);
  }
  CountingHost host(device.room);
  StepMemory memory{};
  {
    DryOperations graph_alone(stack, x, device, host);
    DryTensor root = graph_alone.forward().back().h;
    root.data = nullptr;
    memory.activations = host.allocated;
    graph_alone.backward(root);
    memory.live = host.peak;
  }
  DryOperations step(stack, x, device, host);
  const std::vector<LayerResult<DryTensor>> outputs = step.forward();
  step.backward(outputs.back().h);
  memory.outputs = host.allocated;
  memory.peak = host.peak;
  return memory;
}

}  // namespace torchmem::convlstm
