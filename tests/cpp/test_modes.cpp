// The op under each mode that LibTorch can put a computation in, and on unusual tensors.
#include <ATen/TracerMode.h>
#include <ATen/ops/_efficientzerotensor.h>
#include <ATen/ops/_make_dual.h>
#include <ATen/ops/_neg_view.h>
#include <ATen/ops/_unpack_dual.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include "core/error.h"
#include "libtorch/convlstm/views.h"
#include "support.h"

using namespace cases;
using namespace torchmem;
using namespace torchmem::convlstm;

TEST_CASE("the op refuses the tracer, which would record none of its work") {
  const Problem p = make_problem({}, at::kFloat);
  const c10::impl::IncludeDispatchKeyGuard tracing(c10::DispatchKey::Tracer);
  CHECK_THROWS_AS(run_core(p), InputError);
}

TEST_CASE("forward-mode derivatives match the reference") {
  Case c{3, 3, 2, {4, 3}};
  c.state = c.peephole = c.bidirectional = true;
  c.lengths = {2, 3, 1};
  const auto level = torch::autograd::forward_ad::enter_dual_level();
  const auto dual = [&](at::Tensor& tensor) {
    tensor = at::_make_dual(tensor, tensor.detach().mul(7).cos(), static_cast<Index>(level));
  };
  const auto tangents = [&](std::vector<at::Tensor> outputs) {
    for (at::Tensor& output : outputs) {
      output = std::get<1>(at::_unpack_dual(output, static_cast<Index>(level)));
      REQUIRE(output.defined());
    }
    return outputs;
  };
  for (const bool backward_too : {true, false}) {
    const c10::AutoGradMode mode(backward_too);
    Problem p = make_problem(c, at::kFloat);
    Problem exact = make_problem(c, at::kDouble);
    const auto moving = [&](Problem& of) -> at::Tensor& {
      return backward_too ? of.x : of.stack.layers[0].directions[1].weight;
    };
    dual(moving(p));
    const auto expected = slopes([&] { return run_reference(exact); }, {moving(exact)},
                                 {moving(exact).detach().mul(7).cos()});
    CHECK(relative_error(tangents(run_core(p)), expected) < 1e-4);
  }
  torch::autograd::forward_ad::exit_dual_level(level);
}

TEST_CASE("anomaly mode passes sound gradients, and names the op that makes a NaN") {
  struct : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quietly(&silence);
  const torch::autograd::DetectAnomalyGuard detect;
  Case c;
  c.lengths = {3, 1};
  CHECK(core_error(c, at::kFloat, {}) < 1e-4);
  const Problem p = make_problem({}, at::kFloat);
  const at::Tensor y = run_core(p)[0];
  try {
    torch::autograd::grad({y}, p.leaves, {y.detach() * NAN});
    FAIL("NaN passed");
  } catch (const std::exception& error) {
    CHECK_THAT(error.what(), Catch::Matchers::Contains("ConvLstm"));
  }
}

TEST_CASE("tensors whose values are not those in their memory give the right values") {
  Case c;
  c.state = true;
  Problem p = make_problem(c, at::kFloat);
  Problem lazy = p;
  p.x = -p.x;
  lazy.x = at::_neg_view(lazy.x);
  p.states[0].h = at::zeros_like(p.states[0].h);
  lazy.states[0].h = at::_efficientzerotensor(p.states[0].h.sizes(), at::kFloat);
  CHECK(relative_error(run_core(lazy), run_core(p)) == 0);
}

TEST_CASE("a view finds its tensor again, also on a device without addresses") {
  const at::Tensor series = make_problem({}, at::kFloat).x.detach().slice(1, 1);
  for (const at::Tensor& tensor : {series, series.to(at::kMeta)}) {
    const View view = view_of(tensor, Leading::kSamplesAndSteps).slice_samples(1, 1).step(1);
    CHECK(tensor_of(view).storage_offset() == tensor[1][1].storage_offset());
    CHECK(tensor_of(view).device() == tensor.device());
  }
}

TEST_CASE("one huge input spoils none of its neighbours") {
  for (const double outlier : {1e20, -9999.0, 400.0, 100.0, 10.0}) {
    for (const Index kernel : {3, 5, 7}) {
      const Case c{2, 3, 16, {32}, {12, 12}, {kernel, kernel}};
      Problem p = make_problem(c, at::kFloat);
      p.stack.options.convolution = outlier == 1e20 ? Convolution::kAuto : Convolution::kWinograd;
      const Problem exact = make_problem(c, at::kDouble);
      for (const at::Tensor& x : {p.x, exact.x}) x.detach()[1][1][3][5][6].fill_(outlier);
      CAPTURE(outlier, kernel);
      std::vector<std::string> ran;
      CHECK(relative_error(run_core(p, &ran), run_reference(exact)) < 1e-4);
      CHECK((ran[0] == "winograd") == (std::abs(outlier) <= 100));
    }
  }
}

TEST_CASE("prepared weights serve a whole rollout, and change no bit") {
  Problem p = make_problem({2, 1, 3, {20, 9}}, at::kFloat);
  p.stack.options = {Memory::kRecompute, Convolution::kWinograd};
  const auto rollout = [&] {
    StackOutputs out;
    for (int step = 0; step < 3; ++step) out = run_stack(p.stack, p.x, out.states);
    return with_gradients(p, {out.y[1]});
  };
  const std::vector<at::Tensor> afresh = rollout();
  p.stack.prepared = std::make_shared<PreparedWeights>();
  CHECK(relative_error(rollout(), afresh) == 0);
  // Only a weight that is never transformed again can be spoiled without effect.
  p.stack.layers[0].directions[0].weight.tensor_data().zero_();
  CHECK(relative_error(rollout(), afresh) == 0);
}
