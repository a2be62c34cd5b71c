// Prints the tables of docs/cuda.md: what a training step launches, moves and computes on each
// path, in float32 with the tape stored, and the least time that this allows. It is arithmetic, and
// needs no card. Each launch counts as reading and writing each of its operands once.
#include <cstdio>

#include "benchmarks.h"
#include "core/convlstm/chunking.h"
#include "core/convlstm/cuda/workspace.h"

namespace {

using namespace torchmem::convlstm;
using namespace torchmem::convlstm::cuda;

struct Rates {
  const char* name;
  Card card;
  double bytes, flops;  // in a second
};

constexpr double kLaunchSeconds = 4e-6;

struct Count {
  double launches = 0, bytes = 0, flops = 0;

  void add(Index more_launches, Index floats, double multiplies = 0) {
    launches += static_cast<double>(more_launches);
    bytes += 4 * static_cast<double>(floats);
    flops += 2 * multiplies;
  }
};

struct RoomyHost final : Host {
  Block allocate(Type /*type*/, Index /*count*/) override { return {}; }
};

// The first layer makes no dx, and the last has no dy.
struct Layer {
  LayerShape shape;
  Index dx, dy;  // one or zero

  Index frames() const { return shape.batch * shape.steps; }
  Index x() const { return frames() * shape.inputs * shape.pixels(); }
  Index h() const { return frames() * shape.state_size(); }
  Index weight(Index channels) const { return 4 * shape.hidden * channels * shape.taps(); }
  Work forward() const { return {true, false, false, false, shape.steps, 0}; }
  Work backward() const { return {false, true, true, false, shape.steps, 8 * shape.state_size()}; }
};

// Its multiplications include those of padding.
void count_fused(const Layer& l, const Card& card, Count& total) {
  const LayerShape& s = l.shape;
  const Tilings t = choose_tilings({s, Type::kFloat32, true, card}).value();
  RoomyHost host;
  const Division division = divide(s, t, l.backward(), host);
  const Index groups = ceil_div(s.batch, division.group);
  const Index chunks = groups * ceil_div(s.steps, division.steps);
  const auto multiplies = [&](const gpu::Window& w, Index rows, Index channels) {
    return static_cast<double>(l.frames() * w.tiles() * w.tile_pixels() * rows * channels *
                               s.taps());
  };
  const auto product = [&](const gpu::Product& p) {
    return multiplies(p.window, Index{p.row_blocks()} * p.rows(),
                      round_up(p.channels(), p.precision.tensor_cores != 0 ? 8 : 1));
  };
  // The weight's layouts, the copies of states, and the splits' total.
  total.add(2 + l.dx + 2 + 2 * groups + (division.splits > 1 ? 1 : 0),
            (4 + division.splits) * s.weight_size() + 5 * s.batch * s.state_size());
  total.add(s.steps, l.x() + 9 * l.h() + s.steps * s.weight_size(), product(t.forward));
  total.add(groups * s.steps, (15 + l.dy) * l.h() + groups * s.steps * l.weight(s.hidden),
            product(t.backward));
  if (l.dx != 0)
    total.add(chunks, 4 * l.h() + l.x() + chunks * l.weight(s.inputs), product(t.input));
  total.add(chunks, 5 * l.h() + l.x() + 2 * chunks * division.splits * s.weight_size(),
            multiplies(t.weight.window, Index{t.weight.row_blocks()} * t.weight.rows(),
                       round_up(s.inputs + s.hidden, 8)));
}

// This follows libtorch/convlstm/generic/backend.cpp. It grants cuDNN one launch for a convolution,
// and no padding.
void count_cudnn(const Layer& l, Count& total) {
  const LayerShape& s = l.shape;
  RoomyHost host;
  const auto pieces = [&](const Work& work) {
    const Chunking chunking = choose_chunking({s, Type::kFloat32, false, true}, work, host);
    const Index groups = ceil_div(s.batch, chunking.group);
    return std::array{groups, groups * ceil_div(s.steps, chunking.steps), groups * s.steps};
  };
  const auto multiplies = [&](Index channels) {
    return static_cast<double>(l.frames() * s.pixels() * l.weight(channels));
  };
  const Index wx = l.weight(s.inputs);
  const Index wh = l.weight(s.hidden);
  total.add(6, 5 * s.weight_size() + 13 * s.batch * s.state_size());

  // The copy of x, both convolutions, the gates, and the copy into y.
  const auto [groups, chunks, steps] = pieces(l.forward());
  total.add(3 * groups + 3 * chunks + 2 * steps, 3 * l.x() + 27 * l.h() + chunks * wx + steps * wh,
            multiplies(s.inputs + s.hidden));
  // The gates and the convolution for dh, both weights' gradients with their copies and sums, and
  // the bias's.
  const auto [back_groups, back_chunks, back_steps] = pieces(l.backward());
  total.add(5 * back_groups + (8 + l.dy) * back_chunks + 2 * back_steps,
            3 * l.x() + (32 + 3 * l.dy) * l.h() + back_steps * wh + 4 * back_chunks * (wx + wh),
            multiplies(s.inputs + 2 * s.hidden));
  if (l.dx != 0) {
    total.add(2 * back_chunks, 4 * l.h() + 3 * l.x() + back_chunks * wx, multiplies(s.inputs));
  }
}

}  // namespace

int main() {
  const Rates all[] = {{"GeForce RTX 3060", benchmarks::kCards[2], 360e9, 12.7e12},
                       {"H100", benchmarks::kCards[3], 3350e9, 495e12}};
  for (const Rates& rates : all) {
    std::printf("%s\n\n| Shape | Path | Launches | MiB | GFLOP | Least time | Bound by |\n",
                rates.name);
    std::puts("|---|---|---|---|---|---|---|");
    for (const auto& [name, layers] : benchmarks::kBenchmarks) {
      Count fused;
      Count cudnn;
      for (std::size_t i = 0; i < layers.size(); ++i) {
        const Layer layer{layers[i], i > 0 ? 1 : 0, i + 1 < layers.size() ? 1 : 0};
        count_fused(layer, rates.card, fused);
        count_cudnn(layer, cudnn);
      }
      for (const auto& [path, count] : {std::pair("fused", fused), std::pair("cuDNN", cudnn)}) {
        const auto [seconds, bound] =
            std::max({std::pair(count.launches * kLaunchSeconds, "launches"),
                      std::pair(count.bytes / rates.bytes, "memory"),
                      std::pair(count.flops / rates.flops, "arithmetic")});
        std::printf("| %s | %s | %.0f | %.0f | %.1f | %.2f ms | %s |\n", name.c_str(), path,
                    count.launches, count.bytes / 0x1p20, count.flops / 1e9, 1e3 * seconds, bound);
      }
    }
    std::puts("");
  }
}
