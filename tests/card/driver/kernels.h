// torchmem's kernels, compiled for the host once, with their specs as variables.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace card {

struct Kernel {
  std::size_t argument_bytes;
  // What each thread of a launch does, given its one argument. It throws std::runtime_error if that
  // holds an address which is not on the card.
  std::function<std::function<void()>(const void* arguments, int device)> bind;
};

// For the text of a KernelSource. Throws std::runtime_error if it names no kernel.
Kernel find_kernel(const std::string& source);

}  // namespace card
