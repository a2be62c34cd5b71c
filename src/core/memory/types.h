// The words of the memory layer.
//
// allocated: held by tensors.  cached: free, kept for reuse.  reserved: both.
// garbage: allocated, but unreachable from the host language.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <string>

namespace torchmem::memory {

using Bytes = std::int64_t;

inline constexpr Bytes kKiB = 1024;
inline constexpr Bytes kMiB = 1024 * kKiB;
inline constexpr Bytes kNoLimit = std::numeric_limits<Bytes>::max();
inline constexpr Bytes kUnknown = -1;

// A minor collection frees what died young. A middle one also frees what minor ones have promoted,
// for about three times the cost, and a full one frees everything, for some twenty times.
enum class Collection : std::uint8_t { kMinor, kMiddle, kFull };

struct Usage {
  Bytes allocated = 0;
  Bytes reserved = 0;
  Bytes limit = kNoLimit;
  Bytes released = 0;        // cache returned to the system so far
  Bytes split = kUnknown;    // cached, but stuck in segments that also hold tensors
  std::int64_t retries = 0;  // allocations that succeeded only after the cache was emptied
};

struct Capacity {
  Bytes free = kUnknown;
  Bytes total = kUnknown;
};

// A point in a loop's life, on both of its clocks.
struct Moment {
  std::int64_t step = 0;
  double seconds = 0;
};

// As LibTorch words its own messages, such as "2.00 MiB".
std::string format_bytes(Bytes size);

inline double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace torchmem::memory
