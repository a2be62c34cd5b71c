#include <ATen/Context.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/ones.h>

#include "support.h"

using namespace cases;
using namespace torchmem;
using namespace torchmem::convlstm;

TEST_CASE("any cell, activations and strides match the reference, under every algorithm") {
  std::mt19937 random(11);
  for (int i = 0; i < 40; ++i) {
    const Case c = random_cell_case(random, true);
    INFO(c.describe());
    const Memory mode = i % 2 == 0 ? Memory::kStore : Memory::kRecompute;
    for (const Options& how : every_algorithm(mode)) {
      CAPTURE(how.isa, how.convolution);
      CHECK(core_error(c, at::kFloat, how) < 1e-4);
    }
    CHECK(core_error(c, at::kDouble, {mode}) < 1e-10);
  }
}

TEST_CASE("any cell and strides hold in the 16-bit types") {
  std::mt19937 random(12);
  for (int i = 0; i < 8; ++i) {
    const Case c = random_cell_case(random, false);
    INFO(c.describe());
    CHECK(core_error(c, at::kHalf, {i % 2 == 0 ? Memory::kStore : Memory::kRecompute}) < 1e-2);
  }
}

TEST_CASE("gradients with a graph of their own match the reference for any cell") {
  std::mt19937 random(13);
  for (int i = 0; i < 12; ++i) {
    const Case c = random_cell_case(random, true);
    INFO(c.describe());
    const Problem p = make_problem(c, at::kDouble);
    const auto gradients = [&](const std::vector<at::Tensor>& outputs, bool create_graph) {
      return torch::autograd::grad({mixed_loss(outputs)}, p.leaves, {}, {}, create_graph);
    };
    CHECK(relative_error(gradients(run_core(p), true), gradients(run_reference(p), false)) < 1e-10);
  }
}

TEST_CASE("input and recurrent dropout each keep one mask for a sequence") {
  Case c{3, 10, 2, {9}};
  c.cell = cell_named(GENERATE("lstm", "gru"), "tanh", "sigmoid");
  c.state = GENERATE(false, true);
  Problem p = make_problem(c, at::kFloat);
  p.stack.dropout = {0, 0.2, 0.4};

  at::manual_seed(1);
  Problem masked = p;
  masked.x = p.x * at::dropout(at::ones({3, 1, 2, 6, 7}), 0.2, true);
  masked.mask = at::dropout(at::ones({3, 9, 6, 7}), 0.4, true);
  const std::vector<at::Tensor> expected = with_gradients(p, run_reference(masked));
  for (const Memory mode : {Memory::kStore, Memory::kRecompute}) {
    for (const Options& how : every_algorithm(mode)) {
      CAPTURE(how.isa, how.convolution, mode);
      p.stack.options = how;
      at::manual_seed(1);
      CHECK(relative_error(with_gradients(p, run_core(p)), expected) < 1e-4);
    }
  }
  at::manual_seed(1);
  const auto graphed = torch::autograd::grad({mixed_loss(run_core(p))}, p.leaves, {}, {}, true);
  CHECK(relative_error(graphed, {expected.begin() + 3, expected.end()}) < 1e-4);
}

TEST_CASE("a long input that is streamed gives a GRU's state, and keeps one mask") {
  const c10::NoGradGuard no_grad;
  Case c{4, 40, 1, {64}, {64, 64}, {1, 1}};
  c.cell = cell_named("gru", "tanh", "sigmoid");
  c.strides = {2, 2};
  Problem p = make_problem(c, at::kFloat);
  p.stack.dropout.recurrent = GENERATE(0.0, 0.5);
  const auto final_h = [&](Returns returns) {
    at::manual_seed(1);
    p.stack.returns = returns;
    return run_core(p)[1];
  };
  CHECK(relative_error({final_h(Returns::kNone)}, {final_h(Returns::kAll)}) < 1e-5);
}

TEST_CASE("strides that the layer cannot have are refused") {
  Problem p = make_problem({}, at::kFloat);
  const auto refuses = [&](const char* words) {
    CHECK_THROWS_WITH(run_core(p), Catch::Matchers::Contains(words));
  };
  p.stack.layers[0].strides = {2, 0};
  refuses("strides must be 2 numbers from 1 to 1024");
  p.stack.layers[0].strides = {1, 2};
  p.stack.circular = {false, true};
  refuses("must divide the axis that wraps around, which has 7 cells");
  p.stack.layers[0].dilation = {1, 2};
  refuses("a stride and a dilation on one axis");
}
