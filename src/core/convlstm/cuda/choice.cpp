#include "core/convlstm/cuda/choice.h"

#include <atomic>
#include <cstdlib>
#include <iomanip>
#include <optional>
#include <set>
#include <utility>

#include "core/cuda/crash_guard.h"
#include "core/cuda/libraries.h"

namespace torchmem::convlstm::cuda {
namespace {

using torchmem::cuda::Failure;
using Lock = std::lock_guard<std::mutex>;

struct Verdict {
  std::shared_ptr<const Program> program;  // null for the established path
  std::string reason;
  bool is_fault = false;
  bool is_final = true;
};

// The lock is never held through a trial, whose allocations may run R's finalizers.
struct Registry {
  std::mutex mutex;
  std::map<std::string, std::map<std::string, Verdict>> verdicts;  // by layer, and then by call
  std::set<Topic> topics;
  std::map<Topic, std::string> notices;
  std::atomic<bool> allowed{true};
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

// NVIDIA's own libraries obey this variable, whatever torch allows.
Request with_override(Request request) {
  const char* setting = std::getenv("NVIDIA_TF32_OVERRIDE");
  if (request.type != Type::kFloat32 || (setting != nullptr && std::string(setting) == "0")) {
    request.allows_tf32 = false;
  }
  return request;
}

// What a verdict is kept under.
struct Key {
  Key(const Request& request, GpuPath path)
      : layer(describe_layer(request) + (path == GpuPath::kFused ? ", pinned" : "")),
        call(describe_call(request)) {}

  std::string text() const { return layer + call; }

  std::string layer;
  std::string call;
};

// The final verdicts on a key's layer, by call.
std::map<std::string, Verdict> recall(const Key& key) {
  const Lock lock(registry().mutex);
  std::map<std::string, Verdict> found;
  for (const auto& [call, verdict] : registry().verdicts[key.layer]) {
    if (verdict.is_final) found.emplace(call, verdict);
  }
  return found;
}

std::vector<Tilings> shortlist_for(const Request& request, const Device& device) {
  return shortlist_tilings(
      {request.shape, request.type, request.allows_tf32, device.card(), request.peephole});
}

// Of any call of this layer, or null.
std::shared_ptr<const Program> tried_program(const Key& key) {
  for (const auto& [call, verdict] : recall(key)) {
    if (verdict.program) return verdict.program;
  }
  return nullptr;
}

Verdict judge(const Request& request, GpuPath path, Arena& arena) {
  if (!is_covered(request.shape, request.type)) {
    return {nullptr, "the fused kernels take 2-D grids, no float64, and frames under 2^30 values"};
  }
  const bool pinned = path == GpuPath::kFused;
  Device& device = Device::at(request.device);
  Trial trial(request, arena);
  if (!trial.has_room() && !pinned) return {nullptr, "there was no room for a trial", false, false};
  const std::vector<Tilings> shortlist = shortlist_for(request, device);
  if (shortlist.empty()) return {nullptr, "its patches do not fit in the card's shared memory"};

  // Pinning the kernels does not make a crash less likely.
  const torchmem::cuda::CrashGuard guard(device, Key(request, GpuPath::kAuto).text());
  std::shared_ptr<const Program> program = tried_program({request, path});
  if (!program) {
    const Tilings tilings = pinned ? shortlist.front() : trial.fastest(shortlist, device);
    program = std::make_shared<Program>(load_program(device, tilings, request.trains));
  }
  if (!trial.has_room()) return {program, "it is pinned, and there was no room to check it"};
  const double difference = trial.difference(program);
  const double tolerance = trial.tolerance(device.card());
  const std::string agreement =
      concatenate(std::setprecision(2), "off by ", difference, " of ", tolerance, " allowed");
  if (difference > tolerance) {
    throw Failure("the fused kernels disagree with the CPU's, ", agreement);
  }
  if (pinned) return {program, agreement};
  const Trial::Times times = trial.seconds(program, device);
  return {times.fused < times.established ? program : nullptr,
          concatenate(std::setprecision(3), "fused ", 1e3 * times.fused, " ms against ",
                      1e3 * times.established, " ms on ", times.samples, " of ",
                      request.shape.batch, " samples, ", agreement)};
}

bool rules_out_fused(GpuPath path) { return path == GpuPath::kCudnn || !kernels_allowed(); }

}  // namespace

std::shared_ptr<const Backend> choose_backend(const Request& given, GpuPath path, Arena& arena) {
  if (path == GpuPath::kFused && !kernels_allowed()) {
    throw Failure("The fused CUDA kernels are pinned, but TORCHMEM_CUDA=0 has left them out.");
  }
  if (rules_out_fused(path)) return nullptr;
  const Request request = with_override(given);
  const Key key(request, path);
  std::optional<Verdict> verdict;
  if (auto known = recall(key).extract(key.call)) verdict = std::move(known.mapped());
  if (!verdict) {
    try {
      verdict = judge(request, path, arena);
    } catch (const Failure& failure) {
      verdict = {nullptr, failure.what(), true};
    }
    if (verdict->is_fault && path == GpuPath::kAuto) {
      leave_notice(Topic::kFault, concatenate("The fused CUDA kernels are not used for a layer (",
                                              key.text(), "), because ", verdict->reason, "."));
    }
    const Lock lock(registry().mutex);
    registry().verdicts[key.layer][key.call] = *verdict;
  }
  if (verdict->is_fault && path == GpuPath::kFused) {
    throw Failure("The fused CUDA kernels are pinned, but cannot run a layer (", key.text(),
                  "), because ", verdict->reason, ".");
  }
  return verdict->program ? make_fused(request.shape, verdict->program) : nullptr;
}

std::shared_ptr<const Backend> tried_backend(const Request& request, GpuPath path) {
  const auto program = tried_program({with_override(request), path});
  return program ? make_fused(request.shape, program) : nullptr;
}

std::shared_ptr<const Backend> foreseen_backend(const Request& given, GpuPath path) {
  if (rules_out_fused(path)) return nullptr;
  const Request request = with_override(given);
  if (const auto verdicts = recall({request, path}); !verdicts.empty()) {
    const auto is_fused = [](const auto& entry) { return entry.second.program != nullptr; };
    return std::all_of(verdicts.begin(), verdicts.end(), is_fused) ? tried_backend(given, path)
                                                                   : nullptr;
  }
  if (path != GpuPath::kFused) return nullptr;
  try {
    const std::vector<Tilings> shortlist = shortlist_for(request, Device::at(request.device));
    if (shortlist.empty()) return nullptr;
    return make_fused(request.shape, std::make_shared<Program>(Program{shortlist.front()}));
  } catch (const Failure&) {
    return nullptr;  // an estimate needs no card
  }
}

std::vector<Choice> choices() {
  const Lock lock(registry().mutex);
  std::vector<Choice> all;
  for (const auto& [layer, calls] : registry().verdicts) {
    for (const auto& [call, verdict] : calls) {
      all.push_back({layer + call, verdict.program != nullptr, verdict.reason});
    }
  }
  return all;
}

void allow_kernels(bool allowed) { registry().allowed = allowed; }
bool kernels_allowed() { return registry().allowed; }

void leave_notice(Topic topic, const std::string& text) {
  const Lock lock(registry().mutex);
  if (registry().topics.insert(topic).second) registry().notices[topic] = text;
}

std::map<Topic, std::string> take_notices() {
  const Lock lock(registry().mutex);
  return std::exchange(registry().notices, {});
}

}  // namespace torchmem::convlstm::cuda
