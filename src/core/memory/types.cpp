#include "core/memory/types.h"

#include <array>
#include <cstdio>

namespace torchmem::memory {

std::string format_bytes(Bytes size) {
  if (size < kKiB) return std::to_string(size) + " bytes";
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  Bytes scale = kKiB;
  for (; size / scale >= kKiB; scale *= kKiB) ++unit;
  const double value = static_cast<double>(size) / static_cast<double>(scale);
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.2f %s", value, kUnits.at(unit));
  return text.data();
}

}  // namespace torchmem::memory
