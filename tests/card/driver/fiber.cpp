#include "fiber.h"

// These are null without AddressSanitizer, which must be told of every change of stack.
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake, const void* bottom,
                                                  std::size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake, const void** bottom,
                                                   std::size_t* size);

// Pushes the registers that a callee must keep, leaves the stack pointer in `from`, and carries on
// from where `to` was left.
[[gnu::visibility("hidden")]] void card_switch_stack(void** from, void* to);
}

asm(R"(
  .pushsection .text
  .globl card_switch_stack
  .hidden card_switch_stack
card_switch_stack:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");

namespace card {
namespace {

constexpr std::size_t kStackWords = std::size_t{1} << 13;
constexpr std::size_t kSavedRegisters = 6;

Fiber* entering = nullptr;

}  // namespace

void Fiber::start(void (*body)()) {
  body_ = body;
  if (own_ != nullptr) return;  // it is waiting in enter()
  stack_.resize(kStackWords);
  // As if enter() had been called, by nobody, on a stack that is aligned to 16 bytes.
  stack_[kStackWords - 2] = reinterpret_cast<void*>(&enter);
  own_ = &stack_[kStackWords - 2 - kSavedRegisters];
}

void Fiber::resume() {
  entering = this;
  void* fake = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake, stack_.data(), stack_.size() * sizeof(void*));
  }
  card_switch_stack(&caller_, own_);
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(fake, nullptr, nullptr);
  }
}

void Fiber::yield() {
  void* fake = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake, caller_bottom_, caller_size_);
  }
  card_switch_stack(&own_, caller_);
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(fake, &caller_bottom_, &caller_size_);
  }
}

void Fiber::enter() {
  Fiber& self = *entering;
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(nullptr, &self.caller_bottom_, &self.caller_size_);
  }
  for (;;) {
    self.body_();
    self.yield();
  }
}

}  // namespace card
