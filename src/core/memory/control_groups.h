// Main memory as Linux's files tell it.
#pragma once

#include <string>

#include "core/memory/types.h"

namespace torchmem::memory {

// The tightest of the machine and of this process's control groups. `root` stands for "/".
Capacity linux_memory(const std::string& root = "");

}  // namespace torchmem::memory
