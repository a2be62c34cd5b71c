#pragma once

#include <c10/util/ScopeExit.h>

#include "libtorch/memory/checkpoint/recorder.h"

template <class Body>
auto checkpointed(const Body& body) {
  torchmem::checkpoint::begin();
  const auto ending = c10::make_scope_exit(torchmem::checkpoint::end);
  return body();
}
