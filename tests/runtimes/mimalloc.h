// mimalloc, loaded so that it serves only those who ask it, and not malloc().
#pragma once

#include <dlfcn.h>

#include <cstddef>

struct Mimalloc {
  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(dlopen(MIMALLOC, RTLD_NOW | RTLD_LOCAL), name));
  }

  void* (*allocate)(std::size_t size, std::size_t alignment) =
      find<void*(std::size_t, std::size_t)>("mi_malloc_aligned");
  void (*free)(void*) = find<void(void*)>("mi_free");
};
