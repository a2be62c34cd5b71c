// TORCHMEM_CARD_FAULT makes the card misbehave, as in "wrong step_backward". The second word is
// part of the names of the kernels that it strikes, and any more is part of their source. The first
// is one of
//
//   compile   NVRTC refuses them
//   launch    the driver refuses them
//   wrong     half of their blocks never run
//   tap       pack_weight reads the kernel's last tap as zero
//   halo      their patches wrap around the grid's width where they should not, and the reverse
//   address   they touch an illegal address, after which the driver fails every call that waits
//   crash     they kill the process
//   slow      they take a thousand times as long
//   graph     the driver refuses every graph
#pragma once

#include <cstdlib>
#include <sstream>
#include <string>

namespace card {

inline bool has_fault(const std::string& kind, const std::string& source) {
  const char* setting = std::getenv("TORCHMEM_CARD_FAULT");
  if (setting == nullptr) return false;
  std::string given;
  std::string kernel;
  std::string part;
  std::istringstream words(setting);
  std::getline(words >> given >> kernel >> std::ws, part);
  return given == kind && source.find("torchmem_" + kernel) != std::string::npos &&
         source.find(part) != std::string::npos;
}

}  // namespace card
