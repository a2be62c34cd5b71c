#include <catch2/catch.hpp>

#include <set>

#include "core/convlstm/cpu/winograd/backend.h"
#include "core/convlstm/cpu/winograd/choice.h"
#include "problem.h"

using namespace problem;
using cpu::winograd::Tiling;
using torchmem::kernels::supported_kernels;

namespace {

Plan plan_with(const Tiling& tiling, int threads = 1, Memory memory = Memory::kStore) {
  return training_plan(tiling.shape, make_backend(tiling, Type::kFloat32, threads), memory, 0);
}

// Calls check(tiling) for the longest tiles, whose rounding errors are the largest.
template <class Check>
void for_longest_tiles(const LayerShape& shape, const Check& check) {
  int found = 0;
  for (const Tiling& t : cpu::winograd::sound_tilings(shape, *supported_kernels().front())) {
    const Index longer = std::max(t.rows.transforms->points, t.cols.transforms->points);
    if (t.points < (longer == 10 ? 40 : 64)) continue;
    INFO("tile " << t.rows.transforms->tile << " x " << t.cols.transforms->tile);
    check(t);
    ++found;
  }
  CHECK(found > 0);
}

double error_of(const Problem& p, const Plan& plan, const Arrays& expected) {
  HeapHost host;
  return relative_error(run_core(p, plan, host), expected);
}

// Its weights are `growth` times those of a new module, and its input lies within `bound`.
Problem scaled_problem(const LayerShape& shape, double growth, double bound) {
  Problem p(shape, {});
  for (double& value : p.inputs.weight) value = static_cast<float>(value * growth / 2);
  for (double& value : p.inputs.x) value = static_cast<float>(value * bound / 2);
  return p;
}

Index allowed_for(const Problem& p) {
  std::vector<float> x(p.inputs.x.begin(), p.inputs.x.end());
  std::vector<float> weight(p.inputs.weight.begin(), p.inputs.weight.end());
  const LayerShape& s = p.shape;
  return cpu::winograd::allowed_amplification(
      s,
      {dense_view(x.data(), Type::kFloat32, s.batch, s.steps, s.inputs * s.pixels()),
       {},
       dense_view(weight.data(), Type::kFloat32, 1, 1, s.weight_size())},
      *supported_kernels().front(), 1);
}

}  // namespace

TEST_CASE("every transform matches the reference, along either axis and on each instruction set") {
  const LayerShape shapes[] = {{2, 2, 2, 3, {{9, 3}, {11, 7, 1, true}}},
                               {1, 2, 1, 2, {{7, 8, 1, true}, {13, 2, 3}}},
                               {1, 2, 2, 1, {{3, 2}, {10, 5, 2}, {7, 4, 1, true}}},
                               {1, 2, 1, 5, {{5, 7}, {9, 5}}}};
  for (const auto* kernels : supported_kernels()) {
    std::set<const void*> along_rows, along_cols;
    for (const LayerShape& shape : shapes) {
      const Problem p(shape, {});
      const Arrays expected = run_reference(p);
      for (const Tiling& t : cpu::winograd::sound_tilings(shape, *kernels)) {
        const bool new_rows = along_rows.insert(t.rows.transforms).second;
        if (!along_cols.insert(t.cols.transforms).second && !new_rows) continue;
        INFO(p.describe() << ", " << kernels->isa << ", transforms "
                          << t.rows.transforms - kernels->axes << " and "
                          << t.cols.transforms - kernels->axes);
        CHECK(error_of(p, plan_with(t), expected) < 1e-4);
      }
    }
    CHECK(along_rows.size() == torchmem::kernels::kAxisVariants);
    CHECK(along_cols.size() == torchmem::kernels::kAxisVariants);
  }
}

TEST_CASE("every count of hidden units in the last vector matches the reference") {
  for (const auto* kernels : supported_kernels()) {
    for (Index hidden = kernels->lanes; hidden < 2 * kernels->lanes; ++hidden) {
      const Problem p({1, 2, 1 + hidden % 3, hidden, {{3, 3}, {5, 3}}}, {});
      INFO(p.describe() << ", " << kernels->isa);
      const Plan plan = plan_with(cpu::winograd::choose_tiling(p.shape, *kernels));
      CHECK(error_of(p, plan, run_reference(p)) < 1e-4);
    }
  }
}

TEST_CASE("the longest tiles stay accurate over 100 steps, and at the largest input allowed") {
  for (const Index kernel : {3, 5, 7}) {
    const Problem lasting({1, 100, 1, 4, {{8, kernel}, {8, kernel}}}, {});
    const Problem large = scaled_problem({1, 3, 4, 8, {{16, kernel}, {16, kernel}}}, 1, 29);
    CHECK(allowed_for(large) == cpu::winograd::kMostAmplification);
    for (const Problem* p : {&lasting, &large}) {
      INFO(p->describe());
      const Arrays expected = run_reference(*p);
      for_longest_tiles(
          p->shape, [&](const Tiling& t) { CHECK(error_of(*p, plan_with(t), expected) < 1e-4); });
    }
  }
}

TEST_CASE(
    "larger weights or inputs get shorter tiles, which stay accurate and need no more memory") {
  const LayerShape shape{1, 3, 4, 8, {{12, 3}, {12, 3}}};
  const auto& kernels = *supported_kernels().front();
  CHECK(allowed_for(scaled_problem(shape, 4, 4)) == cpu::winograd::kMostAmplification);
  CHECK(allowed_for(scaled_problem({1, 60, 1, 8, {{4, 3}, {4, 3}}}, 5, 4)) < 6);
  for (const auto& [growth, bound] : {std::pair(4, 32), {10, 32}, {10, 1}, {1, 255}}) {
    const Problem p = scaled_problem(shape, growth, bound);
    const Index allowed = allowed_for(p);
    CAPTURE(growth, bound, allowed);
    REQUIRE(allowed > 0);
    CHECK(allowed < cpu::winograd::kMostAmplification);
    const Arrays expected = run_reference(p);
    for (const Tiling& t : cpu::winograd::sound_tilings(shape, kernels, allowed)) {
      CHECK(error_of(p, plan_with(t), expected) < 1e-4);
    }
    // A dry run has no values, and counts the tiles of ordinary ones.
    HeapHost shorter, usual;
    run_core(p, plan_with(cpu::winograd::choose_tiling(shape, kernels, allowed)), shorter);
    run_core(p, plan_with(cpu::winograd::choose_tiling(shape, kernels)), usual);
    CHECK(shorter.peak <= usual.peak);
  }
}

TEST_CASE("bands of tiles match the reference, and repeat their bits in either memory mode") {
  const LayerShape shapes[] = {{1, 10, 1, 2, {{60, 3, 1, true}, {29, 3}}},
                               {1, 10, 1, 1, {{1500, 3, 4}}},
                               {1, 3, 1, 1, {{24, 3}, {10, 3}, {13, 3, 1, true}}}};
  for (const LayerShape& shape : shapes) {
    const Problem p(shape, {});
    INFO(p.describe());
    const Tiling t = cpu::winograd::choose_tiling(shape, *supported_kernels().front());
    HeapHost alone, banded;
    run_core(p, plan_with(t, 1), alone);
    const Arrays first = run_core(p, plan_with(t, 3), banded);
    CHECK(relative_error(first, run_reference(p)) < 1e-4);
    CHECK(banded.peak >= alone.peak + 2 * t.points * t.filter_stride * 4);  // a sum for each band
    CHECK(run_core(p, plan_with(t, 3, Memory::kRecompute), banded) == first);
  }
}

TEST_CASE("tiles that are further apart than the overlap share no cell") {
  std::mt19937 random(4);
  for (int i = 0; i < 200; ++i) {
    const LayerShape shape = random_problem(random, false).shape;
    const auto all = cpu::winograd::sound_tilings(shape, *supported_kernels().back());
    const Tiling& t = all[pick(random, 0, static_cast<Index>(all.size()) - 1)];
    std::vector<Index> first_reader(t.image / t.lanes, -1);
    Index number = 0;
    Index widest = 0;
    for (const cpu::winograd::Tile& tile : t.list_tiles()) {
      for (const Index piece : t.piece_offsets()) {
        for (Index point = 0; point < t.points; ++point) {
          const Index width = t.cols.transforms->points;
          const Index cell = point / width * t.row_stride + point % width * t.col_stride;
          Index& reader = first_reader.at((tile.offset + piece + cell) / t.lanes);
          if (reader < 0) reader = number;
          widest = std::max(widest, number - reader);
        }
      }
      ++number;
    }
    CHECK(widest <= t.overlap);
  }
}

TEST_CASE("long tiles are chosen only where their weights are small beside the output") {
  const auto points = [](Index batch, Index hidden = 64) {
    const LayerShape shape{batch, 5, 1, hidden, {{24, 3}, {24, 3}}};
    return cpu::winograd::choose_tiling(shape, *supported_kernels().front()).points;
  };
  CHECK(points(10, 32) == 8 * 8);
  CHECK(points(4, 32) == 6 * 6);
  CHECK(points(200) == 8 * 8);
  CHECK(points(40) == 6 * 6);
}
