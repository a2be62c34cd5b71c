#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch.hpp>

#include <cstdlib>
#include <optional>

#include "../folder.h"
#include "../problem.h"
#include "core/convlstm/cuda/choice.h"
#include "core/convlstm/cuda/gates.h"
#include "core/cuda/crash_guard.h"
#include "core/cuda/libraries.h"
#include "machine.h"

using namespace problem;
using namespace torchmem::convlstm::cuda;
using Catch::Matchers::Contains;

namespace {

// Its established path takes as long as a hundred launches.
class HeapArena final : public Arena {
 public:
  Index headroom(Index wanted) override { return host.headroom(wanted); }

  void load(const Sample& s) override {
    const auto wide = [](const Sample::Array& a) {
      std::vector<double> all;
      for (Index i = 0; !a.sizes.empty() && i < a.repeats(); ++i) {
        all.insert(all.end(), a.values.begin(), a.values.end());
      }
      return all;
    };
    problem.emplace(s.shape, Features{});
    problem->inputs = {wide(s.x),    wide(s.h),        wide(s.c),   wide(s.weight),
                       wide(s.bias), wide(s.peephole), wide(s.mask)};
    problem->upstream = {wide(s.dy), wide(s.dh), wide(s.dc)};
  }

  Results results(const Plan& plan) override {
    checked.push_back(plan);
    const Arrays arrays = run_core(*problem, plan, host);
    Results all;
    for (std::size_t i = 0; i < all.size(); ++i) all[i].assign(arrays[i].begin(), arrays[i].end());
    return all;
  }

  void run_fused(const Plan& plan) override {
    turns += 'f';
    timed = plan;
    run_core(*problem, plan, host);
  }

  void run_established(const Plan& /*plan*/) override {
    turns += 'e';
    for (int i = 0; i < 100; ++i) card::count_launch(0);
  }

  HeapHost host;
  std::optional<Problem> problem;
  std::vector<Plan> checked;
  Plan timed;
  std::string turns;
};

// Verdicts last as long as the process, so each layer here has a grid of its own.
struct Layer {
  Layer() { take_notices(); }
  ~Layer() { unsetenv("TORCHMEM_CARD_FAULT"); }

  bool is_fused(GpuPath path = GpuPath::kAuto) {
    return choose_backend(request, path, arena) != nullptr;
  }

  std::string reason() const {
    for (const Choice& choice : choices()) {
      if (choice.layer == describe_layer(request) + describe_call(request)) return choice.reason;
    }
    return "none";
  }

  static inline Index width = 0;
  Request request{{4, 7, 2, 3, {{3, 3}, {++width, 3}}}, Type::kFloat32, 0, false, true, true,
                  {Memory::kAuto, true, true}};
  HeapArena arena;
};

// Runs a trial with this fault in a process of its own, and returns its status.
int try_in_child(const char* fault) {
  const pid_t child = fork();
  if (child == 0) {
    setenv("TORCHMEM_CARD_FAULT", fault, 1);
    _exit(Layer().is_fused() ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

}  // namespace

TEST_CASE_METHOD(Layer, "kernels that agree and are faster are kept, after one trial") {
  CHECK(foreseen_backend(request, GpuPath::kAuto) == nullptr);
  CHECK(is_fused());
  CHECK_THAT(reason(), Contains("ms against 1 ms on 4 of 4 samples, off by"));
  const card::Counts before = card::counts();
  request.shape.steps = 50;
  request.shape.batch = 3;
  CHECK(is_fused());
  CHECK(foreseen_backend(request, GpuPath::kAuto) != nullptr);
  CHECK(card::counts().launches == before.launches);
  CHECK(take_notices().empty());
}

TEST_CASE("the trial passes any cell in any type, and still finds a wrong backward step") {
  for (const Type type : {Type::kFloat32, Type::kBFloat16}) {
    for (const bool is_faulty : {false, true}) {
      for (const char* cell : {"lstm", "gru"}) {
        Layer layer;
        layer.request.type = type;
        layer.request.peephole = false;
        layer.request.shape.hidden = 12;
        layer.request.shape.cell = cell_named(cell, "relu", "hard_sigmoid");
        layer.request.shape.masks_h = true;
        if (is_faulty) setenv("TORCHMEM_CARD_FAULT", "wrong step_backward", 1);
        const bool is_fused = layer.is_fused();
        INFO(describe_layer(layer.request) << ": " << layer.reason());
        CHECK(is_fused != is_faulty);
      }
    }
  }
}

TEST_CASE_METHOD(Layer, "each kernel gets the tiling that is fastest on the card") {
  request.shape = {2, 3, 5, 8, {{8, 3}, {9, 3}}};
  Device& device = Device::at(0);
  const auto shortlist =
      shortlist_tilings({request.shape, request.type, false, device.card(), true});
  const Routine slow = GENERATE(kStepForward, kStepBackward, kInputGradient, kWeightGradient);
  const KernelSource first = source_of(shortlist[0], slow);
  std::string fault = "slow " + first.function + " spec{";
  for (const int number : first.spec) fault += std::to_string(number) + ", ";
  setenv("TORCHMEM_CARD_FAULT", fault.c_str(), 1);

  Trial trial(request, arena);
  const Tilings best = trial.fastest(shortlist, device);
  for (const Routine routine : {kStepForward, kStepBackward, kInputGradient}) {
    CHECK(source_of(best, routine).spec == source_of(shortlist[routine == slow], routine).spec);
  }
  if (slow == kWeightGradient) CHECK(source_of(best, slow).spec != first.spec);
  CHECK(trial.difference(std::make_shared<Program>(load_program(device, best, true))) < 1e-5);
}

TEST_CASE_METHOD(Layer, "a layer is tuned once, and not at all where the kernels are pinned") {
  CHECK(is_fused(GpuPath::kFused));
  CHECK(arena.turns.empty());
  CHECK(is_fused());
  arena.turns.clear();
  request.call.bias = false;
  CHECK(is_fused());
  CHECK(arena.turns == "efefefef");
}

TEST_CASE_METHOD(Layer, "slower kernels are dropped without a word, unless they are pinned") {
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
    CHECK_THAT(layer.reason(), Contains(text));
    notices += take_notices().size();
    CHECK_THROWS_AS(layer.is_fused(GpuPath::kFused), torchmem::cuda::Failure);
    CHECK_THROWS_WITH(layer.is_fused(GpuPath::kFused), Contains(text));
  }
  CHECK(notices == 1);
}

TEST_CASE("sound kernels pass in every arithmetic, and a wrong tap or halo fails in each") {
  const struct {
    int device;
    Type type;
    bool tf32;
  } arithmetics[] = {{0, Type::kFloat32, false},
                     {2, Type::kFloat32, true},
                     {1, Type::kFloat16, false},
                     {3, Type::kBFloat16, false}};
  // The least that such faults can show: one tap of 49, and one edge of a wide grid.
  const std::pair<const char*, std::vector<Axis>> faults[] = {
      {"tap pack_weight", {{5, 7}, {6, 7}}},
      {"halo step_forward", {{2, 3}, {70, 3}}},
      {"halo step_backward", {{2, 3}, {71, 3}}},
      {"halo input_gradient", {{2, 3}, {72, 3}}},
      {"halo weight_gradient", {{2, 3}, {73, 3}}}};
  for (const auto& [device, type, tf32] : arithmetics) {
    for (const auto& [fault, axes] : faults) {
      Layer layer;
      layer.request = {{3, 5, 2, 9, axes}, type, device, tf32, true, true, layer.request.call};
      INFO(fault << " on " << describe_layer(layer.request));
      const Card& card = Device::at(device).card();
      const auto program = std::make_shared<Program>(load_program(
          Device::at(device),
          shortlist_tilings({layer.request.shape, type, tf32, card, true}).at(0), true));
      Trial trial(layer.request, layer.arena);
      CHECK(trial.difference(program) < trial.tolerance(card) / 2);
      setenv("TORCHMEM_CARD_FAULT", fault, 1);
      CHECK(trial.difference(program) > trial.tolerance(card) * 2);
    }
  }
}

TEST_CASE_METHOD(Layer, "a trial checks and times the call that was made, the paths taking turns") {
  request.shape = {6, 20, 2, 3, request.shape.axes, {20, 20, 11, 10, 5, 1}};
  request.call = {Memory::kRecompute, false, false};
  CHECK(is_fused());
  CHECK(arena.problem->inputs.bias.empty());
  CHECK(arena.problem->inputs.h.empty());
  REQUIRE(arena.checked.size() == 2);
  CHECK(arena.checked[0].store);
  CHECK(arena.checked[1].segments() == 2);
  CHECK(arena.checked[1].shape.lengths == std::vector<Index>{3, 2, 1});
  CHECK(arena.turns == std::string(9, 'f') + "efefefef");
  CHECK_FALSE(arena.timed.store);
  CHECK(arena.timed.shape.lengths == std::vector<Index>{4, 4, 3, 2, 1, 1});

  // Another kind of call has a trial of its own, which may go the other way.
  request.shape.lengths.clear();
  setenv("TORCHMEM_CARD_FAULT", "slow step_backward", 1);
  CHECK_FALSE(is_fused());
  CHECK(tried_backend(request, GpuPath::kAuto) != nullptr);
  CHECK(foreseen_backend(request, GpuPath::kAuto) == nullptr);
}

TEST_CASE("a trial that was fatal is not repeated on that card, until its file is deleted") {
  const Folder folder;
  const auto fault = GENERATE("crash step_backward", "address step_forward");
  const std::filesystem::path cache = folder.path / "cache";
  torchmem::cuda::remember_crashes_in(cache.string());
  CHECK(try_in_child("") == 0);
  CHECK(try_in_child(fault) != 0);

  Layer later;
  const card::Counts before = card::counts();
  CHECK_FALSE(later.is_fused());
  CHECK_THAT(later.reason(), Contains("a process died") && Contains(cache.string()));
  CHECK_THROWS_WITH(later.is_fused(GpuPath::kFused), Contains("a process died"));
  CHECK(find_gates(0, Type::kFloat32) == nullptr);
  CHECK(card::counts().launches == before.launches);
  later.request.device = 1;
  CHECK(later.is_fused());

  std::filesystem::remove_all(cache);
  CHECK(Layer().is_fused());
  torchmem::cuda::remember_crashes_in("");
}

TEST_CASE_METHOD(Layer,
                 "a trial that is still running, or a fault that was survived, bars no other") {
  const Folder folder;
  torchmem::cuda::remember_crashes_in(folder.path.string());
  CHECK(try_in_child("launch step_forward") != 0);
  const torchmem::cuda::CrashGuard running(Device::at(0), "another layer");
  CHECK(is_fused());
  folder.write("file", "");
  torchmem::cuda::remember_crashes_in((folder.path / "file" / "unwritable").string());
  CHECK(Layer().is_fused());
  torchmem::cuda::remember_crashes_in("");
}

TEST_CASE_METHOD(Layer, "a trial keeps to the room that there is, or waits for more") {
  arena.host.room = 1000;
  CHECK_FALSE(is_fused());
  CHECK(reason() == "there was no room for a trial");
  CHECK(arena.host.peak == 0);
  request.shape.batch = 1000;
  request.shape.axes[0].size = 15;
  arena.host.room = 200'000;
  CHECK(is_fused());
  CHECK(arena.problem->shape.batch < 20);
  CHECK(arena.host.peak < arena.host.room / 2);
}

TEST_CASE_METHOD(Layer, "what is pinned to cuDNN, or not covered, launches nothing") {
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
