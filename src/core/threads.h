// Fork-join over a stated number of threads: a pool of our own, or those of borrowed_team.h.
#pragma once

#include "core/function_ref.h"

namespace torchmem {

// Calls share(0) ... share(count - 1), each once, on at most `count` threads, the caller's among
// them. Shares must not wait for each other. Once all have ended, it rethrows what one has thrown.
//
// Any thread may call it, also after a fork. While the helpers serve one call, another runs its
// shares in turn.
void run_on_threads(int count, FunctionRef<void(int)> share);

// How many threads the kernels take, given torch's own number.
int kernel_threads(int torch_threads);

// Gives the kernels a number of their own, where torch's cannot change, and returns the old one.
// With zero they follow torch again.
int set_kernel_threads(int count);

}  // namespace torchmem
