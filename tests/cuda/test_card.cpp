// The simulated card is as strict as a real one, and counts what it should.
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "host.h"

TEST_CASE("tensors on different devices are refused") {
  const at::Tensor on_card = at::ones({3}, kGpu);
  CHECK_THROWS_WITH(on_card + at::ones({3}), Contains("same device"));
  CHECK_THROWS_WITH(on_card.dot(at::ones({3}, at::Device("cuda:1"))), Contains("same device"));
  CHECK((on_card + at::ones({})).sum().item<float>() == 6);
}

TEST_CASE("host code that touches the card's memory dies") {
  const at::Tensor on_card = at::ones({3}, kGpu);
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGSEGV, SIG_DFL);
    _exit(static_cast<int>(*static_cast<volatile float*>(on_card.data_ptr())));
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV));
}

TEST_CASE("launches and synchronisations are counted") {
  const at::Tensor on_card = at::ones({3}, kGpu);
  const card::Counts before = card::counts();
  const at::Tensor total = on_card.exp().view({3, 1}).sum();
  CHECK(card::counts().launches == before.launches + 2);
  CHECK(card::counts().synchronisations == before.synchronisations);
  total.item();
  at::ones({3}).to(kGpu);
  CHECK(card::counts().synchronisations == before.synchronisations + 2);
}

TEST_CASE("a card draws from a random stream of its own") {
  at::manual_seed(1);
  const at::Tensor expected = at::rand({4});
  at::manual_seed(1);
  at::rand({4}, kGpu);
  CHECK(at::rand({4}).equal(expected));
}
