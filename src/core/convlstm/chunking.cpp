#include "core/convlstm/chunking.h"

namespace torchmem::convlstm {
namespace {

using kernels::kColumns;

// A workspace may be as large as the layer's input and output together, within these bounds. Below
// the first, launches take longer than their work. The second keeps any GPU busy.
constexpr Index kLeastBudget = Index{32} << 20;
constexpr Index kMostBudget = Index{256} << 20;

// A workspace leaves as much again free, for the convolutions' own and for fragmentation.
constexpr Index kHeadroomPerWorkspace = 2;

// The gate values that a CPU's cache takes.
constexpr Index kCpuValues = Index{1} << 20;

// The states' worth of results that exist at once in gates made of tensor operations, and in the
// peepholes' gradient.
constexpr Index kGateResults = 8;
constexpr Index kPeepholeResults = 3;

// What one sample adds to the workspace, when a chunk has this many steps.
Index sample_bytes(const ChunkedLayer& layer, const Work& work, Index steps) {
  const Index x = layer.shape.inputs * layer.shape.pixels() * size_of(layer.type);
  const Index h = layer.shape.state_size() * size_of(layer.type);
  const Index c = layer.shape.state_size() * size_of(state_type(layer.type));
  const Index gates = layer.fused_gates ? 0 : kGateResults * c;
  const Index z = kColumns * h;

  // Forward holds c, the chunk's h and its z. On top comes x, or else one step's results.
  const Index forward = c + steps * (h + z) + std::max(steps * x, z + gates);
  // Backward holds dc, dh and the chunk's dz. On top come dy and one step's results, or else those
  // of a gradient. An input's gradient takes twice its size.
  const Index peephole = work.peephole && work.parameter_gradients ? kPeepholeResults * c : 0;
  const Index backward =
      c + h + steps * z +
      std::max({steps * h + std::max(2 * h, gates), steps * 2 * x, steps * peephole});
  // A mask is copied, and so is a masked h. A cell that carries its output reads the h before.
  const Index mask = layer.shape.masks_h ? 2 * h : 0;
  const Index before = layer.shape.traits().carries_output ? h : 0;
  return mask + std::max(work.forward ? forward : 0, work.backward ? backward + before : 0);
}

Chunking largest_within(const ChunkedLayer& layer, const Work& work, Index budget) {
  const LayerShape& shape = layer.shape;
  const auto fits = [&](Index group, Index steps) {
    // A replayed tape, too, should still be in the cache when backward reads it.
    const Index cached = work.forward && work.backward ? work.longest_span : steps;
    return group * (sample_bytes(layer, work, steps) + work.sample_bytes) <= budget &&
           (!layer.on_cpu || group * cached * kColumns * shape.state_size() <= kCpuValues);
  };
  // The largest size up to `total` that is accepted, evened out over the pieces that it makes.
  const auto largest = [](Index total, const auto& accepts) {
    Index low = 1;
    for (Index high = total; low < high;) {
      const Index middle = (low + high + 1) / 2;
      if (accepts(middle)) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return ceil_div(total, ceil_div(total, low));
  };
  // Samples come first, because only they make the convolution of h larger.
  const Index group = largest(shape.batch, [&](Index samples) { return fits(samples, 1); });
  const Index steps = largest(work.longest_span, [&](Index count) { return fits(group, count); });
  return {group, steps, group * sample_bytes(layer, work, steps)};
}

}  // namespace

Chunking choose_chunking(const ChunkedLayer& layer, const Work& work, Host& host) {
  const LayerShape& shape = layer.shape;
  const Index series = shape.batch * shape.steps * (shape.inputs + shape.hidden) * shape.pixels();
  Chunking chunking = largest_within(
      layer, work, std::clamp(series * size_of(layer.type), kLeastBudget, kMostBudget));

  const Index wanted =
      kHeadroomPerWorkspace * (chunking.bytes + chunking.group * work.sample_bytes);
  if (const Index room = host.headroom(wanted); room < wanted) {
    chunking = largest_within(layer, work, room / kHeadroomPerWorkspace);
  }
  // The weight in the library's layout, and one chunk's share of its gradient.
  chunking.bytes += (work.parameter_gradients ? 2 : 1) * shape.weight_size() * size_of(layer.type);
  return chunking;
}

}  // namespace torchmem::convlstm
