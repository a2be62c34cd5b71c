// A simulated CUDA card, for the tests alone. It shows memory, threads and logic, and never speed.
//
// runtime.cpp stands in for libcudart, and the other files for libtorch_cuda. All between them is
// LibTorch's own: tensors on cuda:0, the caching allocator, autocast and the autograd threads.
//
// TORCHMEM_CARD_MIB sets each card's size (3072), TORCHMEM_CARDS their number (1), and
// TORCHMEM_CARD_SM their compute capability (52).
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace card {

inline constexpr std::int64_t kContextBytes = std::int64_t{200} << 20;

// Since the process began, over all cards.
struct Counts {
  std::int64_t launches = 0;
  std::int64_t synchronisations = 0;  // times that the host waited for a card
  std::int64_t mallocs = 0;
  std::int64_t frees = 0;
};

Counts counts();
bool has_context(int device);
// Lets another process hold this much of a card.
void occupy(int device, std::int64_t bytes);

// For the card's own operators.

// The host cannot touch an address that cudaMalloc() gave. This gives another for the same bytes.
// It throws unless the address is null, or lies in the current card's memory.
void* behind(const void* address);
void count_launch();

// Runs all `threads` of a launch, given the kernel's arguments.
using Kernel = std::function<void(void** arguments, std::int64_t threads)>;
// For every __global__ function whose demangled name contains `name`.
void add_kernel(const std::string& name, Kernel kernel);

}  // namespace card
