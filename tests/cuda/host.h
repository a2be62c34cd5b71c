// What the tests on the simulated card share. They need two cards of the default size.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include "../card/card.h"
#include "../cpp/support.h"
#include "libtorch/memory/memory.h"

using namespace torchmem::memory;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

inline const c10::Device kGpu(c10::kCUDA, 0);

// A host whose dead tensors are freed only when it collects.
struct CardHost {
  CardHost() {
    const Collect collect = [this](Collection) { garbage.clear(); };
    manager().connect({collect, collect});
    gpu().release();
    manager().reset_peak(gpu());
    manager().clear_log();
  }
  ~CardHost() {
    manager().set_managing(false);
    manager().connect({});
    card::occupy(0, 0);
  }

  static void manage() { manager().set_managing(true); }
  static Pool& gpu() { return pool_of(kGpu); }
  static Stats stats() { return manager().stats(gpu()); }

  std::vector<c10::DataPtr> garbage;
};
