// What the tests on the simulated card share. They need two cards of the default size.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <thread>

#include "../card/card.h"
#include "../cpp/support.h"
#include "libtorch/memory/memory.h"

using namespace torchmem::memory;
using Catch::Matchers::Contains;
using Catch::Matchers::StartsWith;

inline const c10::Device kGpu(c10::kCUDA, 0);

// A card's autograd thread lets go of a pass a moment after that pass has returned.
inline void wait_for_autograd() {
  for (Pool* pool : manager().pools()) {
    for (int wait = 0; wait < 1000 && !pool->traits.is_main_memory && pool->usage().allocated > 0;
         ++wait) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
}

// A host whose dead tensors are freed only when it collects.
struct CardHost {
  CardHost() {
    wait_for_autograd();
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
