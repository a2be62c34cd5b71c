// A card, and the kernels that have been loaded onto it. Whatever fails here throws a Failure.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>

#include "core/cuda/compiler.h"
#include "core/cuda/graphs.h"

namespace torchmem::cuda {

// What a tiling needs to know.
struct Card {
  int capability;  // that the kernels are compiled for, such as 86
  int processors;
  int block_shared, processor_shared;  // the most bytes of shared memory
  bool is_geforce = false;
};

class Device;

class Kernel {
 public:
  Kernel() = default;

  // For Device::run(). `Arguments` must be the source's argument type.
  template <class Arguments>
  Launch with(std::int64_t blocks, const Arguments& arguments) const {
    return prepare(blocks, {reinterpret_cast<const char*>(&arguments), sizeof(arguments)});
  }

  template <class Arguments>
  void launch(std::int64_t blocks, const Arguments& arguments) const {
    run(with(blocks, arguments));
  }

 private:
  friend class Device;
  Launch prepare(std::int64_t blocks, std::string arguments) const;
  void run(Launch launch) const;

  Device* device_ = nullptr;
  void* function_ = nullptr;
  unsigned threads_ = 0;
  unsigned shared_bytes_ = 0;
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
  // In order, on torch's current stream.
  void run(std::vector<Launch> launches);
  std::int64_t free_bytes();
  // The time that the card takes over `work`, with any that it spends waiting for the host.
  double seconds(const std::function<void()>& work);

 private:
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
  Graphs graphs_;
};

}  // namespace torchmem::cuda
