// Writes operations on a tape. It knows which value each storage holds now.
//
// Code can write to a tensor without passing the dispatcher, as other packages' C++ does, and a
// replay would miss that. So between operations each result is sealed.
#pragma once

#include "libtorch/memory/checkpoint/region.h"
#include "libtorch/memory/checkpoint/tape.h"

namespace torchmem::checkpoint {

struct Call {
  const void* name;  // the same for all calls of one operator
  Kernel kernel;
  Stack arguments;
  Stack written;  // those of the arguments that it changes
  std::optional<at::Generator> generator;
};

class TapeWriter {
 public:
  TapeWriter() = default;
  TapeWriter(const TapeWriter&) = delete;
  TapeWriter& operator=(const TapeWriter&) = delete;
  ~TapeWriter();

  const std::shared_ptr<Tape>& tape() const { return tape_; }

  // `perform` makes the call, and returns its results.
  void record(Call call, Region& region, c10::function_ref<c10::ArrayRef<c10::IValue>()> perform);
  // For tensors that are about to change. The tape copies any of them that it only refers to.
  void protect(const std::vector<at::Tensor>& tensors);
  // The value in this storage, if the tape can reproduce it.
  std::optional<ValueId> result_in(const c10::Storage& storage) const;

 private:
  struct Slot {
    // It frees no data, but keeps another storage from taking the address.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    ValueId value;
    std::optional<memory::Version> version;  // of a kept value
  };

  ValueId read(const at::Tensor& tensor);
  ValueId add_result(const c10::Storage& storage);
  void keep_copy(ValueId id, const at::Tensor& tensor);

  const std::shared_ptr<Tape> tape_ = std::make_shared<Tape>();
  std::unordered_map<const c10::StorageImpl*, Slot> slots_;
};

}  // namespace torchmem::checkpoint
