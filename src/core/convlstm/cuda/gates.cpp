#include "core/convlstm/cuda/gates.h"

#include "core/convlstm/cuda/choice.h"
#include "core/cuda/crash_guard.h"
#include "core/cuda/libraries.h"
#include "core/kernels/cuda/gate_threads.h"

namespace torchmem::convlstm::cuda {
namespace {

std::optional<GateProgram> load_gates(int device, Type type) try {
  const torchmem::cuda::CrashGuard guard(Device::at(device), "the gates");
  const std::vector<Kernel> all =
      Device::at(device).load({gate_source(type, false, false), gate_source(type, false, true),
                               gate_source(type, true, false), gate_source(type, true, true)});
  const GateProgram program{{{all[0], all[1]}, {all[2], all[3]}}};
  // A launch over no samples shows whether the driver takes them. Every type has the same fields.
  program.kernels[0][0].launch(1, gpu::ForwardThread<float, float, 1>{});
  return program;
} catch (const torchmem::cuda::Failure& failure) {
  leave_notice(Topic::kFault,
               concatenate("The gates on cuda:", device, " run as plain operations, because ",
                           failure.what(), "."));
  return {};
}

}  // namespace

KernelSource gate_source(Type type, bool backward, bool wide) {
  constexpr const char* kTypes[] = {"Half, float", "BFloat16, float", "float, float",
                                    "double, double"};
  const int widest = type == Type::kFloat64 ? gpu::kVectorWidth<double> : gpu::kVectorWidth<float>;
  return {"gate_threads.h",
          "run_gates",
          "Plain",
          concatenate(backward ? "Backward" : "Forward", "Thread<", kTypes[static_cast<int>(type)],
                      ", ", wide ? widest : 1, ">"),
          {0},
          gpu::kPlainThreads,
          0};
}

const GateProgram* find_gates(int device, Type type) {
  if (!kernels_allowed()) return nullptr;
  static std::mutex mutex;
  static auto* const programs = new std::map<std::pair<int, Type>, std::optional<GateProgram>>;
  const std::lock_guard<std::mutex> lock(mutex);
  auto found = programs->find({device, type});
  if (found == programs->end()) {
    found = programs->emplace(std::pair(device, type), load_gates(device, type)).first;
  }
  return found->second ? &*found->second : nullptr;
}

}  // namespace torchmem::convlstm::cuda
