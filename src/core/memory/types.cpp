#include "core/memory/types.h"

#include <array>
#include <cstdio>

namespace torchmem::memory {

std::string format_bytes(Bytes size) {
  if (size < kKiB) return std::to_string(size) + " bytes";
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  double value = static_cast<double>(size) / kKiB;
  for (; value >= kKiB; value /= kKiB) ++unit;
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.2f %s", value, kUnits.at(unit));
  return text.data();
}

}  // namespace torchmem::memory
