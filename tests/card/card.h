// A simulated CUDA card, for the tests alone. It shows memory, threads and logic, and never speed.
//
// runtime.cpp and streams.cpp stand in for libcudart, driver/ for the driver and NVRTC, and the
// other files for libtorch_cuda. All between them is LibTorch's own: tensors on cuda:0, the caching
// allocator, autocast and the autograd threads.
//
// TORCHMEM_CARD_MIB sets each card's size (3072), TORCHMEM_CARDS their number (1), and
// TORCHMEM_CARD_SM their compute capability (52).
#pragma once

#include <cstddef>
#include <cstdint>

namespace card {

inline constexpr std::int64_t kContextBytes = std::int64_t{200} << 20;

// Since the process began, over all cards.
struct Counts {
  std::int64_t launches = 0;
  std::int64_t synchronisations = 0;  // times that the host waited for a card
  std::int64_t mallocs = 0;
  std::int64_t frees = 0;
  std::int64_t delayed_copies = 0;  // of pinned memory, on another stream than the default
};

Counts counts();
bool has_context(int device);
// Lets another process hold this much of a card.
void occupy(int device, std::int64_t bytes);

// For the card's own operators and its driver.

bool exists(int device);
int capability(int device);
// Returns the bytes that are then free.
std::int64_t open_context(int device);
// The host cannot touch an address that cudaMalloc() gave. This gives another for the same bytes.
// It throws unless the address is null, or lies in that card's memory.
void* behind(const void* address, int device);
void count_launch(int device);
void count_synchronisation();

// Between the two files of the runtime.

void copy(void* to, const void* from, std::size_t size);
bool is_on_card(const void* address);
void count_delayed_copy();
// By the calling thread.
std::int64_t own_launches();
void finish_copies();

}  // namespace card
