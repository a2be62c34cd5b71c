// The tensors of one operation. They are on their devices for as long as this lives.
#pragma once

#include <ATen/core/ivalue.h>

#include "libtorch/memory/dispatch.h"

namespace torchmem::memory {

struct Operand {
  c10::Storage storage;  // null where there is none that could move
  bool is_written = false;
  bool is_weight = false;
};

// Meanwhile the dispatcher shows this thread's calls to nobody. So the operation's temporaries stay
// where they are, and off a checkpoint's tape. That is all that it does unless spilling is on.
class Operands {
 public:
  // `operation` is any address that is the same whenever the same code runs.
  explicit Operands(const void* operation);
  // For one that only reads these. They are back when it returns.
  Operands(const void* operation, c10::ArrayRef<at::Tensor> inputs);
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;
  ~Operands();

  static bool may_hold_storage(const c10::IValue& value) {
    return value.isTensor() || value.isList() || value.isStorage();
  }
  void add(const c10::IValue& value, bool is_written);
  void add(const at::Tensor& tensor, bool is_written);
  void add(const c10::Storage& storage, bool is_written);
  // Call this once, when all have been added.
  void bring_back();

  // They may move once this has ended.
  template <class Results>
  void note_results(const Results& results) {
    const std::size_t first = operands_.size();
    for (const auto& result : results) add(result, true);
    note_results_from(first);
  }

 private:
  void note_results_from(std::size_t first);

  const c10::impl::ExcludeDispatchKeyGuard inner_calls_pass_{kInterceptKey};
  const std::uint64_t operation_;
  const bool is_on_;
  c10::SmallVector<Operand, 8> operands_;
  std::size_t pinned_ = 0;  // how many of them
};

}  // namespace torchmem::memory
