// Remembers, from one process to the next, that trying torchmem's kernels on a card was fatal.
//
// There is a file for each model of card and each version of NVRTC and of the kernels. While
// something is being tried, its name is in that file, and the file is locked. So a name in a file
// that nobody has locked is that of something that never ended.
#pragma once

#include <string>

#include "core/cuda/device.h"

namespace torchmem::cuda {

// The folder for those files, in UTF-8. Until it is set, or if it cannot be written, nothing is
// remembered.
void remember_crashes_in(const std::string& folder);

class CrashGuard {
 public:
  // Throws a Failure if an earlier one never ended.
  CrashGuard(Device& device, const std::string& what);
  CrashGuard(const CrashGuard&) = delete;
  CrashGuard& operator=(const CrashGuard&) = delete;
  // It leaves the name if the card no longer works, as after an illegal address.
  ~CrashGuard();

 private:
  Device& device_;
  int file_ = -1;
};

}  // namespace torchmem::cuda
