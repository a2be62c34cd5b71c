// Which path a layer takes on a GPU. The first call of each kind settles that for the process.
#pragma once

#include "core/convlstm/cuda/trial.h"
#include "core/convlstm/options.h"

namespace torchmem::convlstm::cuda {

// The fused backend, or null for the established path. A fault of the fused kernels leaves a
// notice, unless they are pinned: then it throws cuda::Failure.
std::shared_ptr<const Backend> choose_backend(const Request& request, GpuPath path, Arena& arena);

// The fused backend if choose_backend() has given it for any call of this layer, and else null.
std::shared_ptr<const Backend> tried_backend(const Request& request, GpuPath path);

// For a dry run: the fused backend if every call of this layer has had it. Otherwise null, and the
// established path's memory is then an upper bound. Nothing is compiled or run.
std::shared_ptr<const Backend> foreseen_backend(const Request& request, GpuPath path);

struct Choice {
  std::string layer;  // its card, type, sizes and options
  bool fused;
  std::string reason;
};

// One for each kind of call that has been settled.
std::vector<Choice> choices();

// Whether torchmem's kernels may run at all. They may, unless the installation has left them out.
void allow_kernels(bool allowed);
bool kernels_allowed();

// What the user must be told. Only the first notice of each topic in a process is kept.
enum class Topic : std::uint8_t { kFault, kNoRecomputation };
void leave_notice(Topic topic, const std::string& text);
std::map<Topic, std::string> take_notices();

}  // namespace torchmem::convlstm::cuda
