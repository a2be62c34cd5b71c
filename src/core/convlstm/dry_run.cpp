#include "core/convlstm/dry_run.h"

#include <functional>
#include <numeric>
#include <utility>

#include "core/convlstm/chunking.h"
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
  Index tape_size() const override { return layer_.tape_size(); }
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
};

// The operations of wiring.h. As in autograd, each leaves a node that holds what backward needs,
// and the nodes run last first, each dying as it ends.
class DryOperations {
 public:
  DryOperations(const DryStack& stack, const Sizes& x, const DryDevice& device, CountingHost& host)
      : stack_(stack), x_(x), device_(device), host_(host) {}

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

  LayerResult<DryTensor> run(std::size_t index, Index /*direction*/, const DryTensor& x) {
    const DryLayer& layer = stack_.layers[index];
    const LayerShape shape = layer_shape(layer.weight, layer.dilation, stack_.circular, x_);
    const Plan plan = training_plan(shape, backend(shape, layer.peephole), stack_.options.memory,
                                    device_.room - host_.allocated);
    const Index width = size_of(stack_.type);
    const Index state_width = size_of(state_type(stack_.type));
    const Index state = shape.batch * shape.state_size();
    const LayerResult<DryTensor> out{tensor(shape.steps * state * width), tensor(state * width),
                                     tensor(state * state_width)};
    const Index widened = plan.backend->weight_type() != stack_.type ? shape.weight_size() : 0;
    const Lease kept = host_.lease((shape.batch * plan.kept_size() + widened) * state_width);
    rehearse_forward(plan, layer.peephole, host_);

    const bool returns_y = index + 1 < stack_.layers.size() || stack_.returns != Returns::kNone;
    // Backward needs the data of y, but not those of h and c.
    const auto unheld = [](const DryTensor& held) {
      return DryTensor{held.bytes, {}, held.gradient};
    };
    nodes_.emplace_back([this, &layer, plan, x, state_width, returns_y, kept, y = out.y,
                         h = unheld(out.h), c = unheld(out.c)] {
      const Lease upstream[] = {returns_y ? take_gradient(y) : Lease(), take_gradient(h),
                                take_gradient(c)};
      const Lease dx = host_.lease(x.gradient ? x.bytes : 0);
      const Lease dweight = host_.lease(plan.shape.weight_size() * state_width);
      rehearse_backward(plan, layer.peephole, true, host_);
      pass_on(dx, x.gradient);
    });
    return out;
  }

  DryTensor reverse(const DryTensor& series) { return map(series, {}); }

  DryTensor drop(const DryTensor& series) {
    if (!stack_.dropout) return series;
    // The mask has the series' type on a CPU, and one byte for each value elsewhere.
    return map(series, host_.lease(series.bytes / (device_.is_cpu ? 1 : size_of(stack_.type))));
  }

  // The parts' gradients are views of the whole's.
  DryTensor join(const DryTensor& first, const DryTensor& second, Index /*dim*/) {
    DryTensor whole = tensor(first.bytes + second.bytes);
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

  DryTensor tensor(Index bytes) { return {bytes, host_.lease(bytes), std::make_shared<Lease>()}; }

  // An operation whose result, and whose gradient, are new tensors of its input's size.
  DryTensor map(const DryTensor& input, const Lease& saved) {
    DryTensor result = tensor(input.bytes);
    if (!input.gradient) return {result.bytes, result.data, {}};
    nodes_.emplace_back(
        [this, saved, bytes = input.bytes, from = result.gradient, to = input.gradient] {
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
  const DryDevice& device_;
  CountingHost& host_;
  std::vector<std::function<void()>> nodes_;
};

void check(const DryStack& stack, const Sizes& x) {
  if (stack.layers.empty()) throw InputError("The model must have at least one layer, not none.");
  double channels = 0;
  for (std::size_t i = 0; i < stack.layers.size(); ++i) {
    const DryLayer& layer = stack.layers[i];
    check_layer_sizes(i, layer.weight, stack.layers[0].weight.size(), layer.dilation,
                      stack.circular);
    channels += static_cast<double>(layer.weight[1]);
  }
  check_input_sizes(x, true, stack.layers[0].weight);
  const double values = std::accumulate(x.begin(), x.end(), 1.0, std::multiplies<>());
  if (values / static_cast<double>(x[2]) * channels > kMostValues) {
    throw InputError("The input and the layers' outputs must have at most 1e14 values together, ",
                     "but the input has shape ", sizes_text(x), ".");
  }
}

}  // namespace

StepMemory dry_run(const DryStack& stack, const Sizes& x, const DryDevice& device) {
  check(stack, x);
  CountingHost host(device.room);
  StepMemory memory{};
  {
    DryOperations graph_alone(stack, x, device, host);
    graph_alone.forward();
    memory.activations = host.allocated;
  }
  DryOperations step(stack, x, device, host);
  const std::vector<LayerResult<DryTensor>> outputs = step.forward();
  step.backward(outputs.back().h);
  memory.outputs = host.allocated;
  memory.peak = host.peak;
  return memory;
}

}  // namespace torchmem::convlstm
