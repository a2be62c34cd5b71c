// A card, and the kernels that have been loaded onto it. Whatever fails here throws a Failure.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>

#include "core/cuda/compiler.h"

namespace torchmem::cuda {

// What a tiling needs to know.
struct Card {
  int capability;  // that the kernels are compiled for, such as 86
  int processors;
  int block_shared, processor_shared;  // the most bytes of shared memory
};

class Device;

class Kernel {
 public:
  Kernel() = default;

  // On torch's current stream. `Arguments` must be the source's argument type.
  template <class Arguments>
  void launch(std::int64_t blocks, Arguments arguments) const {
    launch_with(blocks, &arguments);
  }

 private:
  friend class Device;
  void launch_with(std::int64_t blocks, void* arguments) const;

  Device* device_ = nullptr;
  void* function_ = nullptr;
  int threads_ = 0;
  int shared_bytes_ = 0;
};

// Any thread may use a device. It shares torch's context, and opens that only to run something.
class Device {
 public:
  // It lives as long as the process.
  static Device& at(int index);

  const Card& card() const { return card_; }
  // As in "NVIDIA A10 (sm_86)".
  const std::string& name() const { return name_; }

  // Compiles those that it has not seen before, side by side.
  std::vector<Kernel> load(const std::vector<KernelSource>& sources);
  std::int64_t free_bytes();
  // The time that the card takes over `work`, with any that it spends waiting for the host.
  double seconds(const std::function<void()>& work);

 private:
  friend class Kernel;
  class Current;
  explicit Device(int index);
  Kernel load(const KernelSource& source, const Binary& binary);

  const int index_;
  int handle_ = 0;
  int capability_ = 0;
  Card card_{};
  std::string name_;
  std::once_flag opened_;
  int opening_ = 0;  // its status
  void* context_ = nullptr;
  std::mutex mutex_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace torchmem::cuda
