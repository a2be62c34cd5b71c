#include <catch2/catch.hpp>

#include <cmath>

#include "core/convlstm/cpu/select.h"
#include "core/error.h"
#include "problem.h"

using namespace problem;
using torchmem::InputError;

namespace {

Plan make_plan(const LayerShape& shape, const std::string& memory, const std::string& convolution,
               const std::string& isa = "auto", int threads = 1) {
  const Options options = options_named(memory, convolution, isa);
  Plan plan =
      training_plan(shape, cpu::select_backend(shape, options, {threads}), options.memory, 0);
  REQUIRE(plan.backend->name() == convolution);
  return plan;
}

void check_each_instruction_set(const Problem& p, const std::string& convolution, int threads) {
  INFO(p.describe());
  const Arrays expected = run_reference(p);
  for (const auto* kernels : torchmem::kernels::supported_kernels()) {
    for (const std::string memory : {"store", "recompute"}) {
      INFO(convolution << ", " << kernels->isa << ", " << memory << ", threads " << threads);
      HeapHost host;
      const Plan plan = make_plan(p.shape, memory, convolution, kernels->isa, threads);
      CHECK(relative_error(run_core(p, plan, host), expected) < 1e-4);
      CHECK(host.allocated == 0);
    }
  }
}

}  // namespace

TEST_CASE("the reference's gradients agree with finite differences") {
  const CellSpec cell = cell_named(GENERATE("lstm", "gru"), GENERATE("tanh", "relu"),
                                   GENERATE("sigmoid", "hard_sigmoid", "hard_sigmoid_keras2"));
  const Problem p({2, 3, 2, 2, {{3, 2, 1, true}, {4, 3, 2}}, {3, 2}, cell, true}, {});
  INFO(p.describe());
  const auto loss = [&](const reference::Inputs<double>& inputs) {
    const reference::Outputs<double> out = reference::run(p.shape, inputs, p.upstream).outputs;
    double total = 0;
    for (const auto part : {&decltype(out)::y, &decltype(out)::h, &decltype(out)::c}) {
      for (std::size_t i = 0; i < (out.*part).size(); ++i)
        total += (out.*part)[i] * (p.upstream.*part)[i];
    }
    return total;
  };
  using In = reference::Inputs<double>;
  const In gradients = reference::run(p.shape, p.inputs, p.upstream).gradients;
  for (const auto part : {&In::x, &In::h, &In::c, &In::weight, &In::bias, &In::peephole}) {
    constexpr double kStep = 1e-6;
    In above = p.inputs, below = p.inputs;
    double slope = 0;
    for (std::size_t i = 0; i < (gradients.*part).size(); ++i) {
      const double direction = std::cos(static_cast<double>(7 * i));
      (above.*part)[i] += kStep * direction;
      (below.*part)[i] -= kStep * direction;
      slope += (gradients.*part)[i] * direction;
    }
    CHECK((loss(above) - loss(below)) / (2 * kStep) == Approx(slope).epsilon(1e-6).scale(1));
  }
}

TEST_CASE("values and gradients match the reference on each instruction set") {
  std::mt19937 random(1);
  for (int i = 0; i < 60; ++i) {
    check_each_instruction_set(random_problem(random, i % 2 == 0), "winograd", 1 + i % 3);
    check_each_instruction_set(random_problem(random, false), "planar", 1 + i % 3);
  }
}

TEST_CASE("threads that split one sample match the reference, and repeat their bits") {
  const Problem p({1, 2, 2, 17, {{22, 3}, {23, 3, 1, true}}}, {});
  for (const std::string convolution : {"winograd", "planar"}) {
    check_each_instruction_set(p, convolution, 3);
    HeapHost host;
    const Plan plan = make_plan(p.shape, "store", convolution, "auto", 3);
    CHECK(plan.backend->start({true}, host)->partition().workers == 1);
    CHECK(run_core(p, plan, host) == run_core(p, plan, host));
  }
}

TEST_CASE("a GRU's products leave out its zeros, with whole and partial vectors of units") {
  for (const Index hidden : {16, 32, 37}) {
    for (const Features& features : {Features{}, Features{false, false}}) {
      const LayerShape shape{
          2, 3, 19, hidden, {{5, 3}, {6, 3}}, {}, cell_named("gru", "tanh", "sigmoid")};
      check_each_instruction_set({shape, features}, "winograd", 2);
    }
  }
}

TEST_CASE("a state that ReLU lets grow spoils no cell beyond its reach") {
  Problem p({1, 4, 1, 16, {{24, 3}, {24, 3}}, {}, cell_named("lstm", "relu", "sigmoid")}, {});
  // The first cell of each hidden unit starts at 1e12, and after four steps the third row down is
  // the last that it has reached.
  for (Index unit = 0; unit < 16; ++unit) p.inputs.c[unit * 24 * 24] = 0x1p40;
  const auto far_rows = [](const Arrays& all) {
    Arrays rows(1);
    for (std::size_t i = 0; i < all[0].size(); ++i) {
      if (i / 24 % 24 > 3) rows[0].push_back(all[0][i]);
    }
    return rows;
  };
  HeapHost host;
  const Arrays found = run_core(p, make_plan(p.shape, "store", "winograd"), host);
  CHECK(relative_error(far_rows(found), far_rows(run_reference(p))) < 1e-4);
}

TEST_CASE("a rehearsal allocates just what the real run does") {
  std::mt19937 random(2);
  for (int i = 0; i < 8; ++i) {
    const Problem p = random_problem(random, true);
    INFO(p.describe());
    const Plan plan = make_plan(p.shape, i % 2 == 0 ? "store" : "recompute",
                                i % 4 < 2 ? "winograd" : "planar", "auto", 2);
    HeapHost real, dry;
    run_core(p, plan, real);
    rehearse_forward(plan, !p.inputs.peephole.empty(), dry);
    rehearse_backward(plan, !p.inputs.peephole.empty(), true, dry);
    CHECK(dry.peak == real.peak);
  }
}

TEST_CASE("a value too large for Winograd picks the planar algorithm, unless it is never read") {
  const LayerShape shape{2, 3, 1, 1, {{5, 3}, {7, 3}}, {3, 2}};
  for (const auto* kernels : torchmem::kernels::supported_kernels()) {
    const Options options = options_named("auto", "winograd", kernels->isa);
    // x, h and the weight lie end to end.
    constexpr Index kH = Index{6} * 35;
    constexpr Index kWeight = kH + Index{2} * 35;
    const auto choice = [&](Index at, float value) -> std::string {
      std::vector<float> all(kWeight + shape.weight_size(), -0.5F);
      all[at] = value;
      const Index allowed = cpu::allowed_amplification(
          shape, options, {},
          {dense_view(all.data(), Type::kFloat32, 2, 3, 35),
           dense_view(&all[kH], Type::kFloat32, 2, 1, 35),
           dense_view(&all[kWeight], Type::kFloat32, 1, 1, shape.weight_size())});
      return cpu::select_backend(shape, options, {}, allowed)->name();
    };
    for (const float value : {1e20F, -9999.0F, 300.0F, INFINITY, NAN}) {
      for (const Index at :
           std::vector<Index>{0, 17, 34, kH - 36, kWeight - 1, kWeight, kWeight + 71}) {
        CHECK(choice(at, value) == "planar");
      }
      CHECK(choice(kH - 35, value) == "winograd");
    }
  }
}

TEST_CASE("a grid that would be mostly padding goes to the host's convolutions") {
  const auto is_own = [](Index dilation) {
    const LayerShape shape{4, 6, 4, 32, {{32, 3, dilation}, {32, 3, dilation}}};
    return cpu::select_backend(shape, {}, {1, true}) != nullptr;
  };
  CHECK(is_own(2));
  CHECK_FALSE(is_own(1000));
}

TEST_CASE("\"auto\" stores a tape that fits four times in the headroom") {
  const LayerShape shape{2, 100, 1, 16, {{8, 3}, {8, 3}}};
  const auto backend = make_plan(shape, "store", "winograd").backend;
  const Index state = 16 * 64;
  const Index tape_bytes = 2 * 500 * state * 4;
  CHECK(training_plan(shape, backend, Memory::kAuto, 4 * tape_bytes).kept_size() == 500 * state);
  CHECK(training_plan(shape, backend, Memory::kAuto, 4 * tape_bytes - 1).kept_size() == 9 * state);
  CHECK(inference_plan(shape, backend).kept_size() == 0);
}

TEST_CASE("what does not suit the plan is refused before any memory is touched") {
  const Problem sound({2, 3, 2, 4, {{5, 3}}}, {});
  const Plan plan = make_plan(sound.shape, "store", "planar");
  HeapHost host;
  using In = reference::Inputs<double>;
  for (const auto part : {&In::x, &In::h, &In::c, &In::weight, &In::bias, &In::peephole}) {
    Problem p = sound;
    (p.inputs.*part).resize((p.inputs.*part).size() / 2);
    CHECK_THROWS_AS(run_core(p, plan, host), InputError);
  }
  CHECK(host.peak == 0);

  LayerShape shape = sound.shape;
  for (const std::vector<Index>& lengths : {std::vector<Index>{1, 3}, {4, 1}, {3, 0}, {3}}) {
    shape.lengths = lengths;
    CHECK_THROWS_AS(inference_plan(shape, plan.backend), InputError);
  }
  CHECK_THROWS_AS(make_plan(sound.shape, "store", "aten"), InputError);

  const Index sizes[] = {2, 3, 4}, transposed[] = {12, 1, 3};
  CHECK_THROWS_AS(view_of(nullptr, Type::kFloat32, {sizes, transposed, 3}, Leading::kSamples),
                  InputError);
}
