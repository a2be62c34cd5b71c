// What the operating system says about main memory. Each figure is kUnknown where it does not say.
#pragma once

#include <string>

#include "core/memory/types.h"

namespace torchmem::memory {

struct SystemMemory {
  Bytes available = kUnknown;
  Bytes total = kUnknown;
};

// The tightest of the machine and of this process's control groups. `root` stands for "/".
SystemMemory system_memory(const std::string& root = "");

}  // namespace torchmem::memory
