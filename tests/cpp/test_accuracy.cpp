#include "support.h"

using namespace cases;
using namespace torchmem::convlstm;

namespace {

void check_on(const Case& c, at::ScalarType dtype, const Options& how, const std::string& backend,
              double tolerance) {
  CAPTURE(how.isa, backend, how.memory);
  std::vector<std::string> ran;
  CHECK(core_error(c, dtype, how, nullptr, &ran) < tolerance);
  CHECK(ran == std::vector<std::string>(c.hidden.size(), backend));
}

void check_everywhere(const Case& c) {
  INFO(c.describe());
  for (const Memory memory : {Memory::kStore, Memory::kRecompute}) {
    for (const Options& how : every_algorithm(memory)) {
      check_on(c, at::kFloat, how, forced_backend(how), 1e-4);
    }
    check_on(c, at::kDouble, {memory}, "generic", 1e-10);
  }
}

}  // namespace

TEST_CASE("outputs and gradients match the reference on random shapes") {
  std::mt19937 random(1);
  for (int i = 0; i < 40; ++i) {
    const Threads threads(1 + i % 2);
    check_everywhere(random_plain_case(random));
  }
}

TEST_CASE("every layer option matches the reference") {
  std::mt19937 random(2);
  for (int i = 0; i < 50; ++i) {
    const Threads threads(1 + i % 2);
    check_everywhere(random_case(random));
  }
}

TEST_CASE("the smallest and widest layers match the reference") {
  for (const Index kernel : {1, 3, 5, 7}) {
    check_everywhere({1, 1, 1, {1}, {1, 1}, {kernel, kernel}});
    check_everywhere({1, 2, 3, {70}, {5, 3}, {kernel, kernel}});
  }
}

TEST_CASE("threads may split one sample, or outnumber the work") {
  for (const int count : {2, 5}) {
    const Threads threads(count);
    Case c{1, 2, 3, {20}, {37, 43}};
    c.peephole = true;
    c.circular = {false, true};
    check_everywhere(c);
    check_everywhere({3, 2, 17, {18, 1}, {22, 19}, {5, 5}});
  }
}

TEST_CASE("accuracy holds over 100 steps") {
  for (const Index kernel : {3, 5, 7})
    check_everywhere({1, 100, 2, {16}, {8, 8}, {kernel, kernel}});
}

TEST_CASE("accuracy holds with saturated gates") {
  for (const Index kernel : {3, 5, 7}) {
    Case c{2, 6, 4, {16}, {12, 12}, {kernel, kernel}};
    c.input_scale = 7;
    check_everywhere(c);
    c.input_scale = 1;
    c.bias_scale = 100;
    check_everywhere(c);
  }
}

TEST_CASE("accuracy holds for tiny activations") {
  Case c;
  c.bias = false;
  c.input_scale = 1e-6;
  check_everywhere(c);
}

TEST_CASE("finite differences agree with the gradients") {
  Case c{2, 10, 2, {3, 2}, {3, 4}};
  c.state = c.peephole = true;
  Problem p = make_problem(c, at::kDouble);
  p.stack.options.memory = Memory::kRecompute;
  const auto gradients = torch::autograd::grad({mixed_loss(run_core(p))}, p.leaves);

  const c10::NoGradGuard no_grad;
  constexpr double kStep = 1e-6;
  for (std::size_t i = 0; i < p.leaves.size(); ++i) {
    const at::Tensor direction = p.leaves[i].mul(100).sin();
    p.leaves[i].add_(direction, kStep);
    const auto above = mixed_loss(run_core(p)).item<double>();
    p.leaves[i].add_(direction, -2 * kStep);
    const auto below = mixed_loss(run_core(p)).item<double>();
    p.leaves[i].add_(direction, kStep);
    const auto slope = (gradients[i] * direction).sum().item<double>();
    CHECK(std::abs((above - below) / (2 * kStep) - slope) < 1e-6 * (1 + std::abs(slope)));
  }
}

TEST_CASE("second derivatives match the slopes of the reference's gradients") {
  std::mt19937 random(3);
  for (int i = 0; i < 6; ++i) {
    Case c = random_case(random);
    c.hidden = {3, 2};
    INFO(c.describe());
    const Problem p = make_problem(c, at::kDouble);
    std::vector<at::Tensor> directions;
    for (const at::Tensor& leaf : p.leaves) directions.push_back(leaf.detach().mul(100).sin() / 10);
    const auto first =
        torch::autograd::grad({mixed_loss(run_core(p)).square()}, p.leaves, {}, true, true);
    const auto gradients = [&] {
      return torch::autograd::grad({mixed_loss(run_reference(p)).square()}, p.leaves);
    };
    const auto second = torch::autograd::grad(first, p.leaves, directions);
    CHECK(relative_error(second, slopes(gradients, p.leaves, directions)) < 1e-9);
  }
}
