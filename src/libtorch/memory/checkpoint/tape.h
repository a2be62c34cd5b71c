// The operations that ran inside a checkpoint, and the way to run them again without the host.
//
// The tape follows storages and not tensors, so views need no entry. A *value* is what one storage
// held between two writes. It is either kept, as weights and inputs are, or an operation's result.
//
// A leaf, such as a weight or a buffer, is kept as a snapshot, so that it may change before
// backward. Any other tensor is kept itself, as some kernels would copy a snapshot that they only
// read, and has to stay as it is.
#pragma once

#include <ATen/ThreadLocalState.h>
#include <ATen/core/Generator.h>
#include <ATen/core/stack.h>

#include <deque>

#include "libtorch/memory/checkpoint/storages.h"
#include "libtorch/memory/saved_tensor.h"

namespace torchmem::checkpoint {

using torch::jit::Stack;
// Replaces the arguments on the stack by the results.
using Kernel = std::function<void(Stack&)>;

struct Value {
  std::unique_ptr<memory::SavedTensor> kept;
  std::size_t producer = 0;  // these two are for one that is not kept
  std::size_t size = 0;
  at::Tensor checksum;  // of a kept one that is no copy
};

struct RandomState {
  at::Generator generator;
  at::Tensor state;
};

struct Operation {
  struct Product {
    std::size_t place;
    ValueId value;
  };

  const void* name;
  Kernel kernel;
  Stack arguments;                   // with hollow tensors
  std::vector<ValueId> reads;        // each once
  std::vector<std::size_t> sources;  // for each of those tensors, its place in `reads`
  std::vector<Product> writes;       // by their place in `reads`
  std::vector<Product> results;      // by their place among the tensors returned
  at::ThreadLocalState modes;        // autocast, the gradient mode and the like
  std::optional<RandomState> random;
};

struct Tape {
  std::vector<Value> values;
  std::deque<Operation> operations;
  std::recursive_mutex replaying;

  // Adds the targets to what is known. It runs only the operations that lead to them, and frees
  // each other value after its last use.
  Storages replay(Storages known, const std::vector<ValueId>& targets) const;
};

// A copy in which each tensor that is_followed() has been replaced, inside a list too.
c10::IValue map_tensors(const c10::IValue& value,
                        c10::function_ref<at::Tensor(const at::Tensor&)> replace);
std::vector<at::Tensor> followed_tensors(c10::ArrayRef<c10::IValue> values);

}  // namespace torchmem::checkpoint
