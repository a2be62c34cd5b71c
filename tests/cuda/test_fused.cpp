// The fused kernels under LibTorch. tests/core/emulated has the kernels' own tests.
#include <ATen/autocast_mode.h>

#include "core/convlstm/cuda/choice.h"
#include "host.h"

using namespace cases;
using namespace torchmem::convlstm;

namespace {

const Options kFused{Memory::kStore, Convolution::kAuto, "auto", GpuPath::kFused};
const Options kCudnn{Memory::kStore, Convolution::kAuto, "auto", GpuPath::kCudnn};

}  // namespace

TEST_CASE("a trial keeps the fused kernels on either card, for the layers that they cover") {
  Case c{3, 3, 2, {4, 3}};
  c.state = c.peephole = c.bidirectional = true;
  c.lengths = {2, 3, 1};
  std::vector<std::string> ran;
  for (const char* device : {"cuda:0", "cuda:1"}) {
    CHECK(core_error(c, at::Device(device), {}, nullptr, &ran) < 1e-4);
    CHECK(ran == std::vector<std::string>{"fused", "fused"});
  }
  CHECK(core_error(c, at::device(kGpu).dtype(at::kDouble), kFused, nullptr, &ran) < 1e-10);
  CHECK(ran[0] == "cuda");
  CHECK(cuda::take_notices().empty());
}

TEST_CASE("kernels that disagree with the reference are not used") {
  setenv("TORCHMEM_CARD_FAULT", "wrong step_backward", 1);
  std::vector<std::string> ran;
  const double error = core_error({2, 3, 2, {7}}, kGpu, {}, nullptr, &ran);
  unsetenv("TORCHMEM_CARD_FAULT");
  CHECK(error < 1e-4);
  CHECK(ran[0] == "cuda");
  CHECK_THAT(cuda::take_notices().at(cuda::Topic::kFault), Contains("disagree"));
}

TEST_CASE("the fused kernels take any one loss, any one gradient, and strided input") {
  Case c{2, 4, 2, {5}};
  c.state = true;
  for (std::size_t wanted = 0; wanted < 5; ++wanted) {
    Problem p = make_problem(c, kGpu);
    p.stack.options = kFused;
    for (std::size_t i = 0; i < p.leaves.size(); ++i) p.leaves[i].requires_grad_(i == wanted);
    p.leaves = {p.leaves[wanted]};
    p.x = p.x.slice(1, 1, 4, 2);
    CAPTURE(wanted);
    CHECK(relative_error(with_gradients(p, {run_core(p)[wanted % 3]}),
                         with_gradients(p, {run_reference(p)[wanted % 3]})) < 1e-4);
  }
}

TEST_CASE("under autocast the fused kernels keep the cell in float32") {
  Problem p = make_problem({2, 3, 2, {8}}, kGpu);
  p.stack.options = kFused;
  at::autocast::set_autocast_enabled(at::kCUDA, true);
  const std::vector<at::Tensor> out = run_core(p);
  at::autocast::set_autocast_enabled(at::kCUDA, false);
  at::autocast::clear_cache();
  CHECK(out[0].scalar_type() == at::kHalf);
  CHECK(out[2].scalar_type() == at::kFloat);
  CHECK(relative_error(with_gradients(p, out), with_gradients(p, run_reference(p))) < 1e-2);
}

TEST_CASE_METHOD(CardHost, "a fused step takes fewer launches than cuDNN's, and no more memory") {
  for (const Memory memory : {Memory::kStore, Memory::kRecompute}) {
    const auto step = [&](Options how) {
      how.memory = memory;
      Problem p = make_problem({4, 12, 1, {8}, {16, 16}}, kGpu);
      p.stack.options = how;
      run_core(p);  // for the trial
      const card::Counts before = card::counts();
      Manager::PeakWatch watch(manager(), gpu());
      torch::autograd::grad({run_core(p)[1].sum()}, p.leaves);
      CHECK(card::counts().synchronisations == before.synchronisations);
      return std::pair(card::counts().launches - before.launches, watch.take());
    };
    const auto [launches, peak] = step(kFused);
    const auto [their_launches, their_peak] = step(kCudnn);
    CHECK(2 * launches < their_launches);
    CHECK(peak <= their_peak);
  }
}
