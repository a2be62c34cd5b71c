// Backward passes on the card's own autograd thread.
#include <ATen/ops/ones.h>

#include <future>

#include "host.h"

namespace {

// R torch starts every pass on a worker, and so does an R function that a pass has called.
template <class Body>
void on_worker(const Body& body) {
  std::async(std::launch::async, body).get();
}

}  // namespace

TEST_CASE_METHOD(CardHost, "a pass that another has started does not wait for the card's thread") {
  const at::Tensor weight = at::ones({4}, kGpu).requires_grad_();
  const at::Tensor inner = weight.exp().sum();
  const at::Tensor outer = weight.mul(2);
  std::thread::id hook_thread;
  outer.register_hook([&](const at::Tensor& gradient) {
    hook_thread = std::this_thread::get_id();
    at::Tensor slope;
    on_worker([&] { slope = torch::autograd::grad({inner}, {weight})[0]; });
    return gradient * slope;
  });
  outer.sum().backward();
  CHECK(std::abs(weight.grad()[0].item<double>() - 2 * std::exp(1.0)) < 1e-5);
  // The outermost pass runs as it would without torchmem.
  CHECK(hook_thread != std::this_thread::get_id());
  CHECK(manager().steps(gpu()).size() == 1);
}

TEST_CASE_METHOD(CardHost, "the card's thread collects on a full card, managed or not") {
  for (const bool managed : {true, false}) {
    manager().set_managing(managed);
    const at::Tensor weight = at::ones({8 * kMiB}, kGpu).requires_grad_();
    const at::Tensor loss = weight.exp().sum();
    garbage.push_back(c10::cuda::CUDACachingAllocator::get()->allocate(100 * kMiB));
    gpu().release();
    card::occupy(0, stats().free);
    on_worker([&] { torch::autograd::grad({loss}, {weight}); });
    CHECK(garbage.empty());
    card::occupy(0, 0);
  }
}

// It needs a process in which torchmem's engine has not been installed, and so runs apart.
TEST_CASE("the card has its thread even if a pass ran before torchmem was loaded") {
  at::ones({4}).requires_grad_().exp().sum().backward();
  manager();
  const at::Tensor weight = at::ones({4}, kGpu).requires_grad_();
  weight.mul(2).sum().backward();
  CHECK(weight.grad().sum().item<float>() == 8);
}

// Otherwise a card's thread may still be freeing tensors while the process destroys the allocator.
struct WaitAtExit : Catch::TestEventListenerBase {
  using TestEventListenerBase::TestEventListenerBase;
  void testRunEnded(const Catch::TestRunStats& /*stats*/) override { wait_for_autograd(); }
};
CATCH_REGISTER_LISTENER(WaitAtExit)
