#include <ATen/ops/arange.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <list>

#include "libtorch/memory/pages.h"
#include "libtorch/memory/spill/file_backing.h"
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
  CHECK(manager().steps(pool_of(at::kCPU)).back().spilled.total() > 0);
}

TEST_CASE("training gives the same bits at any limit, down to the largest operation") {
  const unsigned seed = GENERATE(range(1U, 9U));
  CAPTURE(seed);
  const at::Tensor expected = trained_weights(at::kCPU, seed);
  for (const int limit : {4, 7, 11}) CHECK(trained_weights(at::kCPU, seed, limit).equal(expected));
}

TEST_CASE("a pointer into a tensor stays good while that is out, and what it writes is kept") {
  // The first is from malloc, and the second has pages of its own.
  std::vector tensors{at::ones({100001})};
  Spilling spilling(at::kCPU, 5 * kMiB);
  tensors.push_back(at::ones({100001}));
  for (const at::Tensor& tensor : tensors) {
    float* const values = tensor.data_ptr<float>();
    Pager::instance().introduce(tensor.storage(), TensorKind::kOther);
    spilling.spill_all();
    REQUIRE(is_out(tensor));
    CHECK(std::count(values, values + tensor.numel(), 1.0F) == tensor.numel());
    values[0] = values[50000] = 2;
    CHECK(tensor.sum().item<float>() == 100003);
    spilling.spill_all();
    CHECK(tensor.sum().item<float>() == 100003);
    values[70000] = 2;
    spilling.spill_all();
    CHECK(tensor.sum().item<float>() == 100004);
  }
}

TEST_CASE("what has not changed is not written again") {
  const Spilling spilling(at::kCPU, 4 * kMiB);
  std::vector<at::Tensor> weights;
  for (int i = 0; i < 12; ++i) weights.push_back(at::ones({kMiB / 4}));
  for (int pass = 0; pass < 10; ++pass) {
    for (const at::Tensor& weight : weights) weight.sum();
  }
  const SpillTraffic traffic = Spilling::traffic(at::kCPU);
  CHECK(traffic.fetched > 70 * kMiB);
  // Some of them stay, where the least recently used would each leave just before its use.
  CHECK(traffic.fetched < 110 * kMiB);
  if (std::filesystem::exists("/proc/self/pagemap")) CHECK(traffic.written <= 12 * kMiB);
}

TEST_CASE("changing a saved tensor in place is still an error") {
  const at::Tensor weight = large_weight();
  const Spilling spilling(at::kCPU, 5 * kMiB);
  const at::Tensor saved = weight.exp();
  const at::Tensor loss = saved.sum() + deep_loss(weight, 20);
  saved.detach().fill_(2);
  CHECK_THROWS_WITH(gradient_of(loss, weight), Contains("modified by an inplace"));
}

TEST_CASE("spilling goes on while there is no room to come back to") {
  const Spilling spilling(at::kCPU, 3 * kMiB);
  std::vector<at::Tensor> tensors;
  for (int i = 0; i < 8; ++i) tensors.push_back(at::arange(kMiB / 8) + i);
  CHECK(Pager::instance().stop() >= 5 * kMiB);
  for (int i = 0; i < 8; ++i) CHECK(tensors[i].min().item<int>() == i);
  pool_of(at::kCPU).set_limit(kNoLimit);
  const Bytes out = kMiB * std::count_if(tensors.begin(), tensors.end(), is_out);
  const Bytes before = allocated();
  CHECK(Pager::instance().stop() == 0);
  CHECK(allocated() == before + out);
  for (int i = 0; i < 8; ++i) CHECK(tensors[i].min().item<int>() == i);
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
  const at::Tensor original = weight.detach().clone();
  const Bytes before = allocated();
  {
    const Spilling spilling(at::kCPU, 5 * kMiB, 2 * kMiB);
    CHECK_THROWS_WITH(deep_loss(weight, 40), Contains("its cap of 2.00 MiB"));
    CHECK(gradient_of(deep_loss(weight, 4), weight).defined());
  }
  std::optional<Spilling> spilling(std::in_place, at::kCPU, 5 * kMiB);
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
  spilling.reset();
  CHECK(weight.equal(original));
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
  const Bytes page = whole_pages(1);
  const auto file = std::make_shared<SpillFile>(temporary_folder(), 200 * page);
  std::list<std::pair<std::string, FileBacking>> stored;
  const auto store = [&](Bytes pages, char letter) {
    std::string text((pages + 1) * page - 1, letter);
    char* const data = text.data();
    const auto size = static_cast<Bytes>(text.size());
    return stored
        .emplace_back(std::piecewise_construct, std::forward_as_tuple(std::move(text)),
                      std::forward_as_tuple(data, size))
        .second.leave(file);
  };
  for (int turn = 0; turn < 1000; ++turn) {
    store(1 + random() % 5, static_cast<char>(turn));
    while (stored.size() > (turn == 999 ? 0 : 10)) {
      const auto victim = std::next(stored.begin(), random() % stored.size());
      REQUIRE(victim->first.find_first_not_of(victim->first[0]) == std::string::npos);
      victim->second.discard();
      stored.erase(victim);
      file->shrink();
    }
  }
  CHECK(store(200, 'x') == 200 * page);
  stored.back().second.discard();
}

TEST_CASE("a forked child and its parent do not see each other's writes") {
  const Threads one(1);
  Spilling spilling(at::kCPU, 8 * kMiB, 4 * kMiB);
  const at::Tensor tensor = at::ones({kMiB / 4});
  const auto rewrite = [&](int times) {
    for (int i = 0; i < times; ++i) {
      tensor.add_(1);
      spilling.spill_all();
    }
  };
  spilling.spill_all();
  int signal[2];
  REQUIRE(pipe(signal) == 0);
  const pid_t child = fork();
  char go = 0;
  if (child == 0) {
    const bool is_unchanged = read(signal[0], &go, 1) == 1 && tensor.max().item<float>() == 1;
    rewrite(20);
    _exit(is_unchanged && tensor.min().item<float>() == 21 ? 0 : 1);
  }
  rewrite(10);
  CHECK(is_out(tensor));
  REQUIRE(write(signal[1], &go, 1) == 1);
  int status = 1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(tensor.eq(11).all().item<bool>());
  // The space that the child could see is free again.
  rewrite(1);
  const at::Tensor large = at::ones({2 * kMiB / 4 + 1024});
  spilling.spill_all();
  CHECK(is_out(large));
  for (const int end : signal) close(end);
}
