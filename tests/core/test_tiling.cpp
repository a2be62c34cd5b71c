#include <catch2/catch.hpp>

#include "core/convlstm/cuda/costs.h"
#include "core/convlstm/cuda/fused.h"
#include "core/convlstm/cuda/workspace.h"
#include "core/convlstm/dry_run.h"
#include "nvrtc/benchmarks.h"
#include "problem.h"

using namespace problem;
using namespace torchmem::convlstm::cuda;
using benchmarks::kBenchmarks;
using benchmarks::kCards;

TEST_CASE("tensor cores are used where the card and the settings allow, but not for thin layers") {
  const auto uses = [](const LayerShape& shape, Type type, bool tf32, const Card& card) {
    return shortlist_tilings({shape, type, tf32, card}).at(0).forward.precision.tensor_cores != 0;
  };
  const LayerShape& wide = kBenchmarks[0].layers[0];
  for (const Card& card : kCards) {
    CHECK_FALSE(uses(wide, Type::kFloat32, false, card));
    CHECK(uses(wide, Type::kFloat32, true, card) == (card.capability >= 80));
    CHECK(uses(wide, Type::kFloat16, false, card) == (card.capability >= 75));
    CHECK(uses(wide, Type::kBFloat16, false, card) == (card.capability >= 80));
    const Tilings thin =
        shortlist_tilings({kBenchmarks[0].layers[1], Type::kFloat32, true, card}).at(0);
    CHECK(thin.forward.rows() == 4);
    CHECK(thin.backward.rows() == 1);
  }
}

TEST_CASE("on the large shapes, backward gives each processor of a large card two blocks") {
  const Card& card = kCards.back();
  for (const auto& benchmark : kBenchmarks) {
    if (benchmark.name == "small") continue;
    for (const LayerShape& shape : benchmark.layers) {
      INFO(benchmark.name << ", " << shape.inputs << " to " << shape.hidden);
      const Tilings tilings = shortlist_tilings({shape, Type::kFloat32, true, card}).at(0);
      HeapHost host;
      const Division division =
          divide(shape, tilings, {false, true, true, false, shape.steps}, host);
      const Index filling = 2 * card.processors;
      CHECK(division.group * tilings.backward.frame_blocks() >= filling);
      CHECK(division.group * division.steps * tilings.input.frame_blocks() >= filling);
      CHECK(division.splits * tilings.weight.split_blocks() >= filling);
    }
  }
}

TEST_CASE("the model of costs knows which cards have slower tensor cores") {
  const auto time_on = [](int capability, bool is_geforce) {
    const Card card{capability, 1, 99 << 10, 100 << 10, is_geforce};
    const Job job{kBenchmarks[0].layers[0], Type::kFloat16, false, kCards[2]};
    return clocks(shortlist_tilings(job).at(0).forward, 1, card);
  };
  CHECK(time_on(90, false) < time_on(86, false));
  CHECK(time_on(86, false) < time_on(86, true));
  CHECK(time_on(120, true) == time_on(86, true));
}

TEST_CASE("sizes that an int cannot index, and patches that cannot fit, get no tiling") {
  const auto has_tiling = [](const LayerShape& shape) {
    return !shortlist_tilings({shape, Type::kFloat32, false, kCards[0]}).empty();
  };
  CHECK(has_tiling({1, 1, 1, 1, {{4000, 9, 1024}, {4000, 9, 1024}}}));
  CHECK_FALSE(has_tiling({1, 1, 1, 1, {{4000, 41, 1024}, {4000, 41, 1024}}}));
  CHECK_FALSE(has_tiling(benchmarks::layer(1, 1, 1, 64, 2000, 3)));
  CHECK_FALSE(has_tiling(benchmarks::layer(1, 1, 8000, 8000, 4, 3)));
}

TEST_CASE("on the benchmark shapes the fused kernels peak no higher than the path through cuDNN") {
  for (const auto& benchmark : kBenchmarks) {
    const std::vector<LayerShape>& layers = benchmark.layers;
    const LayerShape& first = layers[0];
    const Sizes x = first.with_grid({first.batch, first.steps, first.inputs});
    DryStack stack;
    for (const LayerShape& l : layers) {
      stack.layers.push_back({{l.with_kernel({4 * l.hidden, l.inputs + l.hidden})}});
    }
    for (const Card& card : {kCards.front(), kCards.back()}) {
      std::map<Index, std::shared_ptr<const Backend>> backends;
      DryDevice fused{false, {}, true};
      fused.fused_backend = [&](const LayerShape& shape, bool /*peephole*/) {
        auto& backend = backends[shape.inputs];
        if (backend) return backend;
        const Tilings tilings = shortlist_tilings({shape, Type::kFloat32, true, card}).at(0);
        return backend = make_fused(shape, std::make_shared<Program>(Program{tilings}));
      };
      for (const Memory memory : {Memory::kStore, Memory::kRecompute}) {
        INFO(benchmark.name << " on sm_" << card.capability
                            << (memory == Memory::kStore ? ", store" : ", recompute"));
        stack.options.memory = memory;
        CHECK(dry_run(stack, x, fused).peak <= dry_run(stack, x, {false, {}, true}).peak);
      }
    }
  }
}
