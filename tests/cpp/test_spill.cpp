#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "spilling.h"

using namespace torchmem::memory;
using Catch::Matchers::Contains;

namespace {

at::Tensor large_weight(int side = 256) { return at::randn({side, side}).requires_grad_(); }

std::string temporary_folder() { return std::filesystem::temp_directory_path().string(); }

}  // namespace

TEST_CASE("spilled gradients are the same bits, twice from a retained graph") {
  const at::Tensor weight = large_weight();
  const at::Tensor expected = gradient_of(deep_loss(weight, 40), weight);
  const Bytes before = allocated();
  {
    const Spilling spilling(at::kCPU, 5 * kMiB);
    const at::Tensor loss = deep_loss(weight, 40);
    CHECK(gradient_of(loss, weight, true).equal(expected));
    CHECK(gradient_of(loss, weight).equal(expected));
    CHECK(spilling.spilled(at::kCPU) >= 15 * kMiB);
  }
  CHECK(allocated() == before);
}

TEST_CASE("second derivatives are the same bits") {
  const at::Tensor weight = large_weight();
  const auto curvature = [&] {
    const auto slope = torch::autograd::grad({deep_loss(weight, 20)}, {weight}, {}, true, true);
    return gradient_of(slope[0].square().sum(), weight);
  };
  const at::Tensor expected = curvature();
  const Spilling spilling(at::kCPU, 20 * kMiB);
  CHECK(curvature().equal(expected));
  CHECK(spilling.spilled(at::kCPU) > 0);
}

TEST_CASE("a loop of many small steps survives four times the limit") {
  const at::Tensor weight = large_weight(32);
  const at::Tensor expected = gradient_of(deep_loss(weight, 1024), weight);
  const Spilling spilling(at::kCPU, 2 * kMiB);
  CHECK(gradient_of(deep_loss(weight, 1024), weight).equal(expected));
}

TEST_CASE("the ConvLSTM's tape spills") {
  cases::Case c{4, 8, 2, std::vector<cases::Index>(12, 8), {16, 16}};
  cases::Problem problem = cases::make_problem(c, at::kFloat);
  problem.stack.options.memory = torchmem::convlstm::Memory::kStore;
  const auto gradient = [&] {
    return gradient_of(cases::run_core(problem).back().sum(), problem.x);
  };
  const at::Tensor expected = gradient();
  const Spilling spilling(at::kCPU, 12 * kMiB);
  CHECK(gradient().equal(expected));
  CHECK(spilling.spilled(at::kCPU) > 4 * kMiB);
}

TEST_CASE("nothing moves while memory is ample, and only the first step collects in full") {
  const at::Tensor weight = large_weight();
  Spilling spilling(at::kCPU, 8 * kMiB);
  gradient_of(deep_loss(weight, 4), weight);
  CHECK(spilling.spilled(at::kCPU) == 0);
  gradient_of(deep_loss(weight, 40), weight);
  CHECK(std::exchange(spilling.fulls, 0) > 0);
  for (int step = 0; step < 3; ++step) gradient_of(deep_loss(weight, 40), weight);
  CHECK(spilling.fulls == 0);
  CHECK(manager().steps(pool_of(at::kCPU)).back().spilled > 0);
}

TEST_CASE("a tensor that someone holds stays, and changing it in place is still an error") {
  const at::Tensor weight = large_weight();
  const Spilling spilling(at::kCPU, 5 * kMiB);
  for (const bool is_held : {true, false}) {
    at::Tensor saved = weight.exp();
    const at::Tensor first = saved.sum();
    saved.detach().fill_(2);
    if (!is_held) saved.reset();
    const at::Tensor loss = first + deep_loss(weight, 20);
    if (is_held) CHECK(saved.eq(2).all().item<bool>());
    CHECK_THROWS_WITH(gradient_of(loss, weight), Contains("modified by an inplace"));
  }
}

TEST_CASE("a request that can never fit moves nothing") {
  const at::Tensor weight = large_weight();
  const Spilling spilling(at::kCPU, 5 * kMiB);
  const at::Tensor loss = deep_loss(weight, 4);
  CHECK_THROWS_AS(at::randn({2 * kMiB}), c10::OutOfMemoryError);
  CHECK(spilling.spilled(at::kCPU) == 0);
}

TEST_CASE("the cap and a full disk are named, and leave no memory behind") {
  const at::Tensor weight = large_weight();
  const Bytes before = allocated();
  {
    const Spilling spilling(at::kCPU, 5 * kMiB, 2 * kMiB);
    CHECK_THROWS_WITH(deep_loss(weight, 40), Contains("its cap of 2.00 MiB"));
    CHECK(gradient_of(deep_loss(weight, 4), weight).defined());
  }
  const Spilling spilling(at::kCPU, 5 * kMiB);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{kMiB, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  std::string message;
  std::vector<StepRecord> logged;
  setrlimit(RLIMIT_FSIZE, &small);
  try {
    deep_loss(weight, 40);
  } catch (const c10::OutOfMemoryError& error) {
    message = error.msg();
    logged = manager().steps(pool_of(at::kCPU));
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK_THAT(message, Contains("could not be written"));
  REQUIRE(!logged.empty());
  CHECK(logged.back().spill_stop.reason == SpillStop::Reason::kDisk);
  CHECK(allocated() == before);
}

TEST_CASE("a graph that was spilled comes back after spilling has ended") {
  const at::Tensor weight = large_weight();
  const at::Tensor expected = gradient_of(deep_loss(weight, 20), weight);
  const at::Tensor loss = (Spilling(at::kCPU, 4 * kMiB), deep_loss(weight, 20));
  CHECK(gradient_of(loss, weight).equal(expected));
}

TEST_CASE("the file reuses its gaps, and keeps what lies between them") {
  std::mt19937 random(1);
  SpillFile file(temporary_folder(), 20000);
  std::vector<std::pair<Bytes, std::string>> stored;
  for (int turn = 0; turn < 2000; ++turn) {
    const std::string text(1 + random() % 500, static_cast<char>(turn));
    stored.emplace_back(file.write(text.data(), text.size()), text);
    while (stored.size() > (turn == 1999 ? 0 : 10)) {
      const auto victim = stored.begin() + random() % stored.size();
      std::string found(victim->second.size(), ' ');
      file.read(victim->first, found.data(), found.size());
      REQUIRE(found == victim->second);
      file.erase(victim->first, found.size());
      file.shrink();
      stored.erase(victim);
    }
  }
  CHECK(file.write(std::string(20000, 'x').data(), 20000) == 0);
}

TEST_CASE("a forked child leaves its parent's file alone") {
  SpillFile file(temporary_folder(), kUnknown);
  const Bytes offset = file.write("kept", 5);
  const pid_t child = fork();
  if (child == 0) {
    file.erase(offset, 5);
    file.shrink();
    _exit(file.is_inherited() ? 0 : 1);
  }
  int status = 1;
  waitpid(child, &status, 0);
  char found[5] = {};
  file.read(offset, found, 5);
  CHECK(status == 0);
  CHECK(std::strcmp(found, "kept") == 0);
}
