// A stack of its own to run on, for x86-64 Linux. swapcontext() would make a system call at each of
// the millions of switches in a launch.
#pragma once

#include <cstddef>
#include <vector>

namespace card {

class Fiber {
 public:
  // The next resume() calls `body`, which must not throw.
  void start(void (*body)());
  // Runs it until it yields or its body returns.
  void resume();
  // From within it.
  void yield();

 private:
  [[noreturn]] static void enter();

  std::vector<void*> stack_;
  void (*body_)() = nullptr;
  void* own_ = nullptr;  // the stack pointers at the last switch
  void* caller_ = nullptr;
  const void* caller_bottom_ = nullptr;  // for AddressSanitizer
  std::size_t caller_size_ = 0;
};

}  // namespace card
