#include <catch2/catch.hpp>

#include "../../card/driver/emulator.h"
#include "../../card/driver/graphs.h"
#include "../problem.h"
#include "core/convlstm/cuda/fused.h"
#include "core/kernels/cuda/arguments.h"
#include "machine.h"

using namespace problem;
using namespace torchmem::convlstm::cuda;

namespace {

struct Arithmetic {
  int device;
  Type type;
  bool tf32;
  double tolerance;
};

constexpr Arithmetic kFloat32{0, Type::kFloat32, false, 1e-4};
constexpr Arithmetic kAsynchronous{3, Type::kFloat32, false, 1e-4};
constexpr Arithmetic kOthers[] = {
    {2, Type::kFloat32, true, 5e-3},  {1, Type::kFloat16, false, 5e-3},
    {3, Type::kFloat16, false, 5e-3}, {2, Type::kBFloat16, false, 5e-2},
    {0, Type::kFloat16, false, 5e-3}, {1, Type::kBFloat16, false, 5e-2}};

Job job_of(const LayerShape& shape, const Arithmetic& how, bool peephole = true) {
  return {shape, how.type, how.tf32, Device::at(how.device).card(), peephole};
}

Plan plan_with(const LayerShape& shape, const Tilings& tilings, int device, Memory memory) {
  const Program program = load_program(Device::at(device), tilings, true);
  return training_plan(shape, make_fused(shape, std::make_shared<Program>(program)), memory, 0);
}

Plan plan_for(const LayerShape& shape, Memory memory, const Arithmetic& how = kFloat32) {
  return plan_with(shape, shortlist_tilings(job_of(shape, how)).at(0), how.device, memory);
}

Problem random_layer(std::mt19937& random, bool is_float32) {
  const auto coin = [&] { return random() % 2 == 0; };
  LayerShape shape{
      pick(random, 1, 3), pick(random, 1, 3), pick(random, 1, 4), pick(random, 1, 5), {}};
  Index side = 11;
  switch (pick(random, 0, 3)) {
    case 0:  // several segments
      shape.steps = pick(random, 9, 11);
      side = 6;
      break;
    case 1:  // several chunks and blocks of rows
      shape.inputs = pick(random, 5, 36);
      shape.hidden = pick(random, 6, 20);
      side = 6;
      break;
    case 2:  // several tiles
      side = 36;
      shape.steps = 2;
      break;
    default:
      break;
  }
  for (int axis = 0; axis < 2; ++axis) {
    shape.axes.push_back({pick(random, 1, side), pick(random, 1, 4),
                          pick(random, 0, 5) == 0 ? pick(random, 4, 40) : pick(random, 1, 2),
                          coin()});
  }
  if (coin()) {
    for (Index i = 0; i < shape.batch; ++i) shape.lengths.push_back(pick(random, 1, shape.steps));
    std::sort(shape.lengths.rbegin(), shape.lengths.rend());
  }
  draw_cell(random, shape, is_float32);
  return {shape, {coin(), coin(), coin()}, static_cast<unsigned>(random())};
}

// Any that the model of costs might pick, on the tensor cores if there are any.
Tilings random_tilings(const Job& job, std::mt19937& random) {
  const auto any = [&](auto all) {
    const auto last = std::partition(all.begin(), all.end(), [&](const auto& spec) {
      return (spec.precision.tensor_cores != 0) == job.may_use_tensor_cores();
    });
    REQUIRE(last != all.begin());
    return all[random() % (last - all.begin())];
  };
  return {any(product_candidates(job, gpu::kGatesFromInputs)),
          any(product_candidates(job, gpu::kStateFromGates)),
          any(product_candidates(job, gpu::kInputFromGates)), any(correlation_candidates(job)),
          static_cast<int>(pick(random, 1, 5))};
}

void check_random_layers(const Arithmetic& how, int count, unsigned seed) {
  std::mt19937 random(seed);
  for (int i = 0; i < count; ++i) {
    const Problem p = random_layer(random, how.type == Type::kFloat32 && !how.tf32);
    const Job job = job_of(p.shape, how, !p.inputs.peephole.empty());
    const Tilings tilings = i % 4 == 3 ? shortlist_tilings(job).at(0) : random_tilings(job, random);
    INFO("case " << i << " of seed " << seed << " on sm_" << job.card.capability << ": "
                 << p.describe());
    HeapHost host;
    const Plan plan = plan_with(p.shape, tilings, how.device,
                                random() % 2 == 0 ? Memory::kStore : Memory::kRecompute);
    const card::Banks banks = card::watch_banks_in(
        [&] { CHECK(relative_error(run_core(p, plan, host), run_reference(p)) < how.tolerance); });
    CHECK(banks.loads > 0);
    CHECK(banks.conflicts == 0);
    CHECK(host.allocated == 0);
  }
}

Index launches_of(const Problem& p, const Plan& plan) {
  HeapHost host;
  const card::Counts before = card::counts();
  run_core(p, plan, host);
  CHECK(card::counts().synchronisations == before.synchronisations);
  return card::counts().launches - before.launches;
}

}  // namespace

TEST_CASE("float32 on ordinary cores matches the reference, with any tiling") {
  check_random_layers(kFloat32, 35, 1);
  check_random_layers(kAsynchronous, 15, 11);
}

TEST_CASE("TF32 and the 16-bit types match the reference, with and without tensor cores") {
  unsigned seed = 2;
  for (const Arithmetic& how : kOthers) check_random_layers(how, 8, seed++);
}

TEST_CASE("large kernels, and patches too large for registers, match the reference") {
  for (const Axis& axis : {Axis{9, 7, 1}, Axis{20, 7, 9, true}, Axis{5, 27, 1, true}}) {
    const Problem p({1, 2, 1, 2, {axis, axis}}, {});
    INFO(p.describe());
    HeapHost host;
    const Arrays expected = run_reference(p);
    for (const Arithmetic& how : {kFloat32, kOthers[0]}) {
      CHECK(relative_error(run_core(p, plan_for(p.shape, Memory::kStore, how), host), expected) <
            how.tolerance);
    }
  }
}

TEST_CASE("with little room, backward takes single samples and steps, and gives the same") {
  const bool is_masked_gru = GENERATE(false, true);
  const CellSpec cell = cell_named(is_masked_gru ? "gru" : "lstm", "tanh", "sigmoid");
  const Problem p({2, 4, 1, 8, {{40, 1}, {32, 2}}, {4, 3}, cell, is_masked_gru}, {});
  const Arrays expected = run_reference(p);
  for (const Memory memory : {Memory::kStore, Memory::kRecompute}) {
    for (const Index room : {0, 1 << 20}) {
      HeapHost host;
      host.room = room;
      CHECK(relative_error(run_core(p, plan_for(p.shape, memory), host), expected) < 1e-4);
    }
  }
}

TEST_CASE("the bits do not depend on the order of blocks and threads") {
  const Problem p({3, 4, 5, 6, {{9, 3}, {12, 3}}}, {});
  for (const Arithmetic& how : {kFloat32, kOthers[0]}) {
    HeapHost host;
    const Plan plan = plan_for(p.shape, Memory::kStore, how);
    CHECK(run_core(p, plan, host) == run_core(p, plan, host));
  }
}

TEST_CASE("NaN in one sample reaches no other") {
  for (const Arithmetic& how : {kFloat32, kOthers[0]}) {
    Problem p({2, 2, 3, 5, {{5, 3}, {7, 3, 1, true}}}, {});
    const Plan plan = plan_for(p.shape, Memory::kStore, how);
    const auto second_sample = [&] {
      HeapHost host;
      Arrays all = run_core(p, plan, host);
      all.resize(6);  // without the parameters' gradients
      for (auto& array : all) array.erase(array.begin(), array.begin() + array.size() / 2);
      return all;
    };
    const Arrays clean = second_sample();
    std::fill_n(p.inputs.x.begin(), p.inputs.x.size() / 2, NAN);
    CHECK(second_sample() == clean);
  }
}

TEST_CASE("the emulator shows a missing barrier") {
  const Problem p({1, 2, 9, 8, {{8, 3}, {16, 3}}}, {});
  const Plan plan = plan_for(p.shape, Memory::kStore);
  const Arrays expected = run_reference(p);
  for (const int barrier : {0, 1, 2, 3, -1}) {
    card::drop_barrier(barrier);
    HeapHost host;
    CHECK((relative_error(run_core(p, plan, host), expected) < 1e-4) == (barrier < 0));
  }
}

TEST_CASE("the emulator shows bank conflicts") {
  const Problem p({1, 1, 1, 2, {{4, 1}, {8, 1}}}, {});
  Tilings tilings = shortlist_tilings(job_of(p.shape, kFloat32)).at(0);
  tilings.weight.window.plane = gpu::padded(tilings.weight.window.plane, gpu::kWarp);
  HeapHost host;
  const Plan plan = plan_with(p.shape, tilings, 0, Memory::kStore);
  CHECK(card::watch_banks_in([&] { run_core(p, plan, host); }).conflicts > 0);
}

TEST_CASE("a step is one launch forward and one backward") {
  const auto launches = [](Index steps, Memory memory, bool peephole = false) {
    const Problem p({2, steps, 2, 4, {{4, 3}, {8, 3}}}, {true, true, peephole});
    Tilings tilings = shortlist_tilings(job_of(p.shape, kFloat32)).at(0);
    tilings.splits = 1;
    return launches_of(p, plan_with(p.shape, tilings, 0, memory));
  };
  // Three layouts of the weight, six copies of states, and the gradients of h, x and the weight.
  constexpr Index kOnce = 3 + 6 + 3;
  CHECK(launches(3, Memory::kStore) == 2 * 3 + kOnce);
  CHECK(launches(20, Memory::kStore) == 2 * 20 + kOnce);
  CHECK(launches(20, Memory::kStore, true) == 2 * 20 + kOnce + 1);
  // A replay adds a launch a step, a layout and a copy.
  CHECK(launches(8, Memory::kRecompute) == 3 * 8 + kOnce + 2);
}

TEST_CASE("a long pass that comes again is one graph, which follows its arguments") {
  const LayerShape shape{2, 21, 2, 3, {{3, 3}, {5, 3}}};
  const Plan plan = plan_for(shape, GENERATE(Memory::kStore, Memory::kRecompute));
  const card::GraphCounts before = card::graph_counts();
  const std::vector<Problem> problems{{shape, {}, 1}, {shape, {}, 2}, {shape, {}, 3}};
  for (const Problem& p : problems) {
    HeapHost host;
    CHECK(relative_error(run_core(p, plan, host), run_reference(p)) < 1e-4);
  }
  CHECK(card::graph_counts().instantiated == before.instantiated + 2);
  CHECK(card::graph_counts().launched == before.launched + 4);
}

TEST_CASE("a graph changes only where its launches do, and the oldest graphs are dropped") {
  const Kernel copy = Device::at(2).load({source_of({}, kCopyStates)}).at(0);
  float from = 7;
  std::vector<float> to(100);
  const auto run = [&](int first, int count) {
    std::vector<torchmem::cuda::Launch> launches;
    for (int i = 0; i < count; ++i) {
      launches.push_back(
          copy.with(1, gpu::CopyArguments{{reinterpret_cast<char*>(&to[i > 0 ? i : first])},
                                          {reinterpret_cast<char*>(&from)},
                                          {},
                                          1,
                                          1}));
    }
    Device::at(2).run(launches);
  };
  const card::GraphCounts before = card::graph_counts();
  for (const int first : {0, 0, 0, 99}) run(first, 20);
  CHECK(card::graph_counts().changed_nodes == before.changed_nodes + 1);
  CHECK(std::count(to.begin(), to.end(), from) == 21);
  for (int count = 21; count < 90; ++count) run(0, count);
  CHECK(card::graph_counts().instantiated == before.instantiated + 1);
  CHECK(card::graph_counts().destroyed > before.destroyed);
}

TEST_CASE("a card that refuses a graph takes ordinary launches") {
  const Problem p({1, 23, 2, 3, {{3, 3}, {5, 3}}}, {});
  const Plan plan = plan_for(p.shape, Memory::kStore, {1, Type::kFloat32, false});
  HeapHost host;
  const Arrays expected = run_core(p, plan, host);
  const card::GraphCounts before = card::graph_counts();
  setenv("TORCHMEM_CARD_FAULT", "graph", 1);
  CHECK(run_core(p, plan, host) == expected);
  unsetenv("TORCHMEM_CARD_FAULT");
  CHECK(run_core(p, plan, host) == expected);
  CHECK(card::graph_counts().launched == before.launched);
}

TEST_CASE("a rehearsal of the fused kernels allocates just what the real run does") {
  const Problem p({3, 10, 2, 4, {{6, 3}, {8, 3}}}, {});
  for (const Memory memory : {Memory::kStore, Memory::kRecompute}) {
    const Plan plan = plan_for(p.shape, memory);
    HeapHost real, dry;
    run_core(p, plan, real);
    rehearse_forward(plan, true, dry);
    rehearse_backward(plan, true, true, dry);
    CHECK(dry.peak == real.peak);
  }
}
