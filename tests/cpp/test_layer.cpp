#include <ATen/autocast_mode.h>

#include "core/error.h"
#include "libtorch/convlstm/generic/threaded_gates.h"
#include "libtorch/memory/memory.h"
#include "support.h"

using namespace cases;
using namespace torchmem;
using namespace torchmem::convlstm;
using Catch::Matchers::Contains;

namespace {

// Runs every thread of a launch, one after another.
struct HostLauncher {
  template <class Body>
  static void launch(const Body& body, Index blocks, const at::Tensor& /*frames*/) {
    const Index threads = blocks * kernels::gpu::kPlainThreads;
    for (Index thread = threads - 1; thread >= 0; --thread) run_thread(body, thread, threads);
  }
};

const generic::GateKernels kGpuBodies = generic::ThreadedGates<HostLauncher>::table();

}  // namespace

TEST_CASE("the GPU's kernel bodies match the reference") {
  std::mt19937 random(4);
  for (int i = 0; i < 24; ++i) {
    Case c = i % 2 == 0 ? random_plain_case(random) : random_cell_case(random, true);
    if (i % 3 == 0) c.hidden[0] = 8;  // for the vector loads
    INFO(c.describe());
    for (const Memory mode : {Memory::kStore, Memory::kRecompute}) {
      std::vector<std::string> ran;
      CHECK(core_error(c, at::kFloat, {mode}, &kGpuBodies, &ran) < 1e-4);
      CHECK(ran[0] == "cuda");
      CHECK(core_error(c, at::kDouble, {mode}, &kGpuBodies) < 1e-10);
    }
  }
}

TEST_CASE("the GPU's kernel bodies stride over a grid that is smaller than the work") {
  const Case c{1, 2, 1, {3}, {600, 601}, {1, 1}};
  REQUIRE(kernels::gpu::gate_blocks(3 * 600 * 601) * kernels::gpu::kPlainThreads < 3 * 600 * 601);
  CHECK(core_error(c, at::kDouble, {Memory::kStore}, &kGpuBodies) < 1e-10);
}

TEST_CASE("16-bit types and autocast keep the cell in float32") {
  Case c{2, 4, 2, {8, 3}};
  c.peephole = c.state = true;
  for (const generic::GateKernels* gates :
       {&kGpuBodies, static_cast<decltype(&kGpuBodies)>(nullptr)}) {
    const Options how{Memory::kRecompute};
    std::vector<std::string> ran;
    CHECK(core_error(c, at::kHalf, how, gates, &ran) < 1e-2);
    CHECK(ran[0] == (gates != nullptr ? gates->name : "planar"));
    CHECK(core_error(c, at::kHalf, {how.memory, Convolution::kAten}, gates) < 1e-2);
    CHECK(core_error(c, at::kBFloat16, how, gates) < 8e-2);

    Problem p = make_problem(c, at::kFloat);
    p.stack.options = how;
    p.stack.gates = gates;
    at::autocast::set_autocast_enabled(at::kCPU, true);
    const std::vector<at::Tensor> out = run_core(p, &ran);
    at::autocast::set_autocast_enabled(at::kCPU, false);
    CHECK(ran.back() == (gates != nullptr ? gates->name : "planar"));
    CHECK(out[0].scalar_type() == at::kBFloat16);
    CHECK(out[2].scalar_type() == at::kFloat);
    CHECK(relative_error(with_gradients(p, out), with_gradients(p, run_reference(p))) < 8e-2);
  }
}

TEST_CASE("bfloat16 gradients hold on a shape that oneDNN gets wrong") {
  const Case c{4, 11, 3, {8, 3}, {2, 3, 2}, {4, 2, 1}, {1, 3, 3}};
  for (const Convolution convolution : {Convolution::kAuto, Convolution::kAten}) {
    CHECK(core_error(c, at::kBFloat16, {Memory::kStore, convolution}) < 8e-2);
  }
}

TEST_CASE("NaN or Inf in one sample reaches no other") {
  const Threads one(1);  // so that the samples share a workspace
  for (const Options& how : every_algorithm(Memory::kRecompute)) {
    for (const double poison : {double{NAN}, double{INFINITY}}) {
      Problem p = make_problem({9, 3, 2, {10, 2}, {9, 14}}, at::kFloat);
      p.stack.options = how;
      const auto others = [&] {
        std::vector<at::Tensor> all = run_core(p);
        all.push_back(torch::autograd::grad({mixed_loss(all)}, {p.x})[0]);
        for (at::Tensor& tensor : all) tensor = tensor.slice(0, 1);
        return all;
      };
      const std::vector<at::Tensor> clean = others();
      p.x.detach()[0].fill_(poison);
      CAPTURE(how.isa, how.convolution, poison);
      CHECK(relative_error(others(), clean) < 1e-4);
      CHECK(run_core(p)[0][0].isnan().any().item<bool>());
    }
  }
}

TEST_CASE("a NaN spreads through a stack no further than direct convolution takes it") {
  for (const Index step : {0, 1, 2}) {
    Problem p = make_problem({2, 3, 4, {16, 16}, {24, 24}}, at::kFloat);
    p.x.detach()[1][step][0][12][12].fill_(NAN);
    const auto missing_under = [&](Convolution convolution) {
      p.stack.options = {Memory::kStore, convolution};
      return run_core(p)[3].isnan();  // the second layer's outputs
    };
    const at::Tensor expected = missing_under(Convolution::kPlanar);
    CHECK(expected.any().item<bool>());
    CHECK(missing_under(Convolution::kWinograd).equal(expected));
  }
}

TEST_CASE("the same inputs and thread count give the same bits") {
  const Threads three(3);
  for (const Index batch : {1, 7}) {
    for (const Convolution convolution : {Convolution::kWinograd, Convolution::kPlanar}) {
      Problem p = make_problem({batch, 10, 3, {20}, {21, 26}}, at::kFloat);
      p.stack.options = {Memory::kStore, convolution};
      const auto first = with_gradients(p, run_core(p));
      CHECK(relative_error(with_gradients(p, run_core(p)), first) == 0);
      p.stack.options.memory = Memory::kRecompute;
      CHECK(relative_error(with_gradients(p, run_core(p)), first) == 0);
    }
  }
}

TEST_CASE("any one output may carry the loss, and any one input may want a gradient") {
  Case c{3, 10, 2, {17}};
  c.state = true;
  for (const Options& how : every_algorithm(Memory::kRecompute)) {
    for (std::size_t wanted = 0; wanted < 5; ++wanted) {
      Problem p = make_problem(c, at::kFloat);
      p.stack.options = how;
      for (std::size_t i = 0; i < p.leaves.size(); ++i) p.leaves[i].requires_grad_(i == wanted);
      p.leaves = {p.leaves[wanted]};
      CAPTURE(how.isa, how.convolution, wanted);
      CHECK(relative_error(with_gradients(p, {run_core(p)[wanted % 3]}),
                           with_gradients(p, {run_reference(p)[wanted % 3]})) < 1e-4);
    }
  }
}

TEST_CASE("strided input and a retained graph work") {
  Problem p = make_problem({3, 4, 2, {5}, {7, 7}}, at::kFloat);
  for (const at::Tensor& x :
       {p.x.transpose(3, 4), p.x.slice(1, 1, 4, 2), p.x.slice(0, 0, 1).expand_as(p.x)}) {
    Problem strided = p;
    strided.x = x;
    const at::Tensor loss = run_core(strided)[0].sum();
    const auto first = torch::autograd::grad({loss}, p.leaves, {}, true);
    CHECK(relative_error(torch::autograd::grad({loss}, p.leaves, {}, true), first) == 0);
    CHECK(relative_error(first, torch::autograd::grad({run_reference(strided)[0].sum()}, p.leaves,
                                                      {}, true)) < 1e-4);
  }
}

TEST_CASE("each memory mode keeps what it says, and backward frees it") {
  Problem p = make_problem({2, 100, 1, {16}, {8, 8}}, at::kFloat);
  const memory::Bytes state = 2 * 16 * 64 * 4;
  const auto kept = [&](Memory mode) {
    p.stack.options = {mode, Convolution::kWinograd};
    const memory::Bytes before = allocated() + 102 * state;  // with y, h and c
    const std::vector<at::Tensor> out = run_core(p);
    const memory::Bytes held = allocated() - before;
    if (out[1].requires_grad()) torch::autograd::grad({out[1].sum()}, p.leaves);
    CHECK(allocated() == before);
    return held;
  };
  CHECK(kept(Memory::kStore) == 500 * state);
  CHECK(kept(Memory::kRecompute) == 9 * state);
  CHECK(kept(Memory::kAuto) == 500 * state);
  memory::pool_of(at::kCPU).set_limit(allocated() + 1500 * state);
  CHECK(kept(Memory::kAuto) == 9 * state);
  memory::manager().set_managing(false);
  const c10::NoGradGuard no_grad;
  CHECK(kept(Memory::kStore) == 0);
}

TEST_CASE("inference for the final state alone takes memory that is constant in the length") {
  const c10::NoGradGuard no_grad;
  const auto peak = [](Index steps) {
    Case c{4, steps, 1, {64, 2}, {32, 32}, {1, 1}};
    c.lengths = {steps, steps - 20, 17, 3};
    Problem p = make_problem(c, at::kFloat);
    const std::vector<at::Tensor> whole = run_core(p);
    p.stack.returns = Returns::kLast;
    CHECK(relative_error({run_core(p)[3]}, {whole[3]}) < 1e-5);
    p.stack.returns = Returns::kNone;
    const memory::Bytes before = allocated();
    memory::Manager::PeakWatch watch(memory::manager(), memory::pool_of(at::kCPU));
    const std::vector<at::Tensor> out = run_core(p);
    const memory::Bytes used = watch.take() - before;
    CHECK(relative_error({out[1], out[5]}, {whole[1], whole[5]}) < 1e-5);
    return used;
  };
  CHECK(peak(96) == peak(48));
}

TEST_CASE("the rule picks an algorithm that suits the shape") {
  const c10::NoGradGuard no_grad;
  const auto pick = [](const Case& c, const Options& how = {}, at::ScalarType dtype = at::kFloat) {
    Problem p = make_problem(c, dtype);
    p.stack.options = how;
    return run_stack(p.stack, p.x).backends[0];
  };
  const Case wide{4, 2, 1, {64}, {24, 24}};
  CHECK(pick(wide) == "winograd");
  CHECK(pick(wide, {Memory::kAuto, Convolution::kDirect}) != "winograd");
  CHECK(pick(wide, {}, at::kDouble) == "generic");
  CHECK(pick({4, 2, 4, {1}, {24, 24}}) == "planar");
  const Case mostly_padding{8, 2, 64, {64}, {4, 4}, {3, 3}, {100, 100}};
  CHECK(pick(mostly_padding) == "aten");
  CHECK(pick(mostly_padding, {Memory::kAuto, Convolution::kWinograd}) == "winograd");
}

TEST_CASE("bad calls are refused with what was expected and what came") {
  const Problem p = make_problem({}, at::kFloat);
  const auto message = [&](const at::Tensor& x, const std::vector<State>& states = {},
                           const std::vector<Index>& lengths = {}) -> std::string {
    try {
      run_stack(p.stack, x, states, lengths);
    } catch (const InputError& error) {
      return error.what();
    }
    return "no error";
  };
  CHECK_THAT(message(p.x[0]), Contains("5 dimensions") && Contains("(3, 2, 6, 7)"));
  CHECK_THAT(message(p.x.slice(2, 1)), Contains("2 channels, not 1"));
  CHECK_THAT(message(p.x.slice(1, 0, 0)), Contains("no empty dimension"));
  CHECK_THAT(message(p.x.to(at::kDouble)), Contains("float32, not float64"));
  CHECK_THAT(message(p.x.to(at::kMeta)), Contains("cpu, not on meta"));
  CHECK_THAT(message(p.x, {{p.x, p.x}}), Contains("(2, 5, 6, 7), not (2, 3, 2, 6, 7)"));
  CHECK_THAT(message(p.x, {{}, {}}), Contains("1 layers, not 2"));
  CHECK_THAT(message(p.x, {}, {1, 4}), Contains("3 steps of `x`, not 4"));
}
