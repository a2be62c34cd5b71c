#include <doctest.h>

#include <cstdlib>

#include "../problem.h"
#include "core/convlstm/cpu/select.h"
#include "core/convlstm/cuda/choice.h"
#include "core/convlstm/cuda/gates.h"
#include "core/cuda/libraries.h"
#include "machine.h"

using namespace problem;
using namespace torchmem::convlstm::cuda;
using doctest::Contains;

namespace {

// Its established path is the CPU's kernels, and takes as long as a hundred launches.
class HeapArena final : public Arena {
 public:
  Index headroom(Index wanted) override { return host.headroom(wanted); }

  void load(const Sample& s) override {
    const auto wide = [](const Sample::Array& a) {
      return std::vector<double>(a.values.begin(), a.values.end());
    };
    problem.emplace(s.shape, Features{});
    problem->inputs = {wide(s.x),      wide(s.h),    wide(s.c),
                       wide(s.weight), wide(s.bias), wide(s.peephole)};
    problem->upstream = {wide(s.dy), wide(s.dh), wide(s.dc)};
  }

  Results results(const std::shared_ptr<const Backend>& backend) override {
    const LayerShape& shape = problem->shape;
    const auto used = backend ? backend : cpu::select_backend(shape, {}, {});
    Results all;
    for (const auto& array :
         run_core(*problem, training_plan(shape, used, Memory::kStore, 0), host)) {
      all.emplace_back(array.begin(), array.end());
    }
    return all;
  }

  void run(const std::shared_ptr<const Backend>& backend) override {
    if (backend) results(backend);
    for (int i = 0; !backend && i < 100; ++i) card::count_launch(0);
  }

  HeapHost host;
  std::optional<Problem> problem;
};

// Verdicts and kernels last as long as the process, so each layer here has a width of its own.
struct Layer {
  Layer() { take_notices(); }
  ~Layer() { unsetenv("TORCHMEM_CARD_FAULT"); }

  bool is_fused(GpuPath path = GpuPath::kAuto) {
    return choose_backend(request, path, arena) != nullptr;
  }

  std::string reason() const {
    const std::string grid = torchmem::concatenate("grid 3x", request.shape.axes[1].size, ",");
    for (const Choice& choice : choices()) {
      if (choice.layer.find(grid) != std::string::npos) return choice.reason;
    }
    return "none";
  }

  static inline Index width = 0;
  Request request{{4, 7, 2, 3, {{3, 3}, {++width, 3}}}, Type::kFloat32, 0, false, true, true};
  HeapArena arena;
};

}  // namespace

TEST_CASE_FIXTURE(Layer, "kernels that agree and are faster are kept, after one trial") {
  CHECK(foreseen_backend(request, GpuPath::kAuto) == nullptr);
  CHECK(is_fused());
  CHECK(reason().c_str() == Contains("ms against 1 ms, off by"));
  const card::Counts before = card::counts();
  request.shape.steps = 50;
  request.shape.batch = 3;
  CHECK(is_fused());
  CHECK(foreseen_backend(request, GpuPath::kAuto) != nullptr);
  CHECK(card::counts().launches == before.launches);
  CHECK(take_notices().empty());
}

TEST_CASE_FIXTURE(Layer, "slower kernels are dropped without a word, unless they are pinned") {
  setenv("TORCHMEM_CARD_FAULT", "slow step_forward", 1);
  CHECK_FALSE(is_fused());
  CHECK(take_notices().empty());
  CHECK(foreseen_backend(request, GpuPath::kFused) != nullptr);
  CHECK(is_fused(GpuPath::kFused));
}

TEST_CASE("a fault falls back with one notice, or is an error where the kernels are pinned") {
  const std::pair<const char*, const char*> faults[] = {
      {"wrong step_forward", "disagree"},
      {"wrong input_gradient", "disagree"},
      {"wrong peephole_gradients", "disagree"},
      {"compile weight_gradient", "did not compile weight_gradient: torchmem.cu(1): error"},
      {"launch step_backward", "too many resources"}};
  std::size_t notices = 0;
  for (const auto& [fault, text] : faults) {
    Layer layer;
    setenv("TORCHMEM_CARD_FAULT", fault, 1);
    CHECK_FALSE(layer.is_fused());
    CHECK_FALSE(layer.is_fused());
    CHECK(layer.reason().c_str() == Contains(text));
    notices += take_notices().size();
    CHECK_THROWS_WITH_AS(layer.is_fused(GpuPath::kFused), Contains(text), torchmem::cuda::Failure);
  }
  CHECK(notices == 1);
}

TEST_CASE_FIXTURE(Layer, "a trial keeps to the room that there is, or waits for more") {
  arena.host.room = 1000;
  CHECK_FALSE(is_fused());
  CHECK(reason() == "there was no room for a trial");
  CHECK(arena.host.peak == 0);
  request.shape.batch = 1000;
  arena.host.room = 200'000;
  CHECK(is_fused());
  CHECK(arena.problem->shape.batch < 20);
  CHECK(arena.host.peak < arena.host.room / 2);
}

TEST_CASE_FIXTURE(Layer, "what is pinned to cuDNN, or not covered, launches nothing") {
  const card::Counts before = card::counts();
  CHECK_FALSE(is_fused(GpuPath::kCudnn));
  request.type = Type::kFloat64;
  CHECK_FALSE(is_fused(GpuPath::kFused));
  request.type = Type::kFloat32;
  request.shape.axes.push_back({4, 3});
  CHECK_FALSE(is_fused());
  CHECK(card::counts().launches == before.launches);
  CHECK(take_notices().empty());
}

TEST_CASE("the gate kernels are left out on a card that refuses them") {
  CHECK(find_gates(0, Type::kFloat64) != nullptr);
  const Layer resets_the_fault;
  setenv("TORCHMEM_CARD_FAULT", "launch run_gates", 1);
  CHECK(find_gates(1, Type::kFloat64) == nullptr);
}

TEST_CASE("a card that is newer than NVRTC gets its newest architecture, and an older one none") {
  CHECK(torchmem::cuda::target_for(87) == 86);
  CHECK(torchmem::cuda::target_for(120) == 90);
  CHECK_THROWS_AS(torchmem::cuda::target_for(35), torchmem::cuda::Failure);
}
