#pragma once

#include <c10/util/ScopeExit.h>

#include "core/memory/process.h"
#include "libtorch/memory/checkpoint/recorder.h"

template <class Body>
auto checkpointed(const Body& body) {
  torchmem::memory::manager();  // whose engine has the hooks
  torchmem::checkpoint::begin();
  const auto ending = c10::make_scope_exit(torchmem::checkpoint::end);
  return body();
}
