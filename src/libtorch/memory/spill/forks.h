// Knows which forked children are still running. They map the spill file as their parent did, so it
// must not write over what they can see. It is safe on any thread.
#pragma once

#include <cstdint>

namespace torchmem::memory::forks {

// Only the forks between a call with 1 and its call with -1 are followed.
void watch(int change);
// How many there have been.
std::int64_t count();
// Whether one of those that took the count from `from` to `to` has neither ended nor become another
// program.
bool is_any_running(std::int64_t from, std::int64_t to);

}  // namespace torchmem::memory::forks
