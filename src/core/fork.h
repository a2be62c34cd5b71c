// Whether this process is a fork. A child has none of its parent's threads, and a library that
// believes otherwise, as GNU's OpenMP does, waits for them for ever.
#pragma once

namespace torchmem {

bool is_forked_child();

// For a host that knows the process to have been forked before this library was loaded. Only Linux
// would tell by itself.
void note_earlier_fork();

}  // namespace torchmem
