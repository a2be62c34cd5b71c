#include <catch2/catch.hpp>

#include "core/convlstm/cuda/fused.h"
#include "core/convlstm/dry_run.h"
#include "nvrtc/benchmarks.h"
#include "problem.h"

using namespace problem;
using namespace torchmem::convlstm::cuda;
using benchmarks::kBenchmarks;
using benchmarks::kCards;

TEST_CASE("tensor cores are used where the card and the settings allow, but not for thin layers") {
  const auto uses = [](const LayerShape& shape, Type type, bool tf32, const Card& card) {
    return choose_tilings({shape, type, tf32, card}).value().forward.precision.tensor_cores != 0;
  };
  const LayerShape& wide = kBenchmarks[0].layers[0];
  for (const Card& card : kCards) {
    CHECK_FALSE(uses(wide, Type::kFloat32, false, card));
    CHECK(uses(wide, Type::kFloat32, true, card) == (card.capability >= 80));
    CHECK(uses(wide, Type::kFloat16, false, card) == (card.capability >= 75));
    CHECK(uses(wide, Type::kBFloat16, false, card) == (card.capability >= 80));
    const Tilings thin =
        choose_tilings({kBenchmarks[0].layers[1], Type::kFloat32, true, card}).value();
    CHECK(thin.forward.rows() == 4);
    CHECK(thin.backward.rows() == 1);
  }
}

TEST_CASE("sizes that an int cannot index, and patches that cannot fit, get no tiling") {
  const auto has_tiling = [](const LayerShape& shape) {
    return choose_tilings({shape, Type::kFloat32, false, kCards[0]}).has_value();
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
        const Tilings tilings = choose_tilings({shape, Type::kFloat32, true, card}).value();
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
