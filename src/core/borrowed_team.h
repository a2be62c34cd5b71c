// The threads of an OpenMP runtime that the host already has, found at run time.
//
// After each of LibTorch's operations its team spins for milliseconds, on every core. Helpers of
// our own would have to share those cores, so work goes to that team where there is one.
#pragma once

#include "core/function_ref.h"

namespace torchmem {

// From now on, run_on_threads() uses the team of the loaded library that holds `address`.
// `thread_count` must return what omp_get_max_threads() gives that library. Returns false, and
// changes nothing, if the library has no OpenMP or this system is not Linux.
bool borrow_team_of(const void* address, int (*thread_count)());

// As run_on_threads(). Returns false, with nothing run, if this process has borrowed no team. A
// forked child has none.
bool run_on_borrowed_team(int count, FunctionRef<void(int)> share);

}  // namespace torchmem
