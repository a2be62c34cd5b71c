// As much of the CUDA runtime as LibTorch's allocator and R torch call, but for streams.cpp. Work
// on the default stream is done when it is asked for.
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>
#include <vector>

#include "card.h"

namespace {

using Lock = std::lock_guard<std::recursive_mutex>;

std::int64_t setting(const char* name, std::int64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != '\0' ? std::atoll(text) : otherwise;
}

struct Card {
  std::int64_t used = 0;
  std::int64_t occupied = 0;
  bool has_context = false;
};

// It is mapped at twice its size: first the addresses that are handed out, then the bytes.
struct Segment {
  std::size_t size;
  int device;
};

struct Machine {
  const std::int64_t card_size = setting("TORCHMEM_CARD_MIB", 3072) << 20;
  std::vector<Card> cards = std::vector<Card>(setting("TORCHMEM_CARDS", 1));
  std::recursive_mutex mutex;
  std::map<const char*, Segment> segments;
  card::Counts counts;
};

Machine& machine() {
  static auto* const instance = new Machine;
  return *instance;
}

thread_local int current = 0;
thread_local std::int64_t launches_here = 0;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t fail(cudaError_t error) { return last_error = error; }

cudaError_t synchronise() {
  card::open_context(current);
  card::count_synchronisation();
  return cudaSuccess;
}

// The bytes behind an address on any card, or null.
char* find_bytes(const void* address, int* device = nullptr) {
  const Lock lock(machine().mutex);
  const auto* at = static_cast<const char*>(address);
  auto found = machine().segments.upper_bound(at);
  if (found == machine().segments.begin()) return nullptr;
  const auto& [start, segment] = *--found;
  if (at >= start + segment.size) return nullptr;
  if (device != nullptr) *device = segment.device;
  return const_cast<char*>(at) + segment.size;
}

}  // namespace

namespace card {

void copy(void* to, const void* from, std::size_t size) {
  char* const to_card = find_bytes(to);
  const char* const from_card = find_bytes(from);
  std::memmove(to_card != nullptr ? to_card : to, from_card != nullptr ? from_card : from, size);
}

bool is_on_card(const void* address) { return find_bytes(address) != nullptr; }

void count_delayed_copy() {
  const Lock lock(machine().mutex);
  ++machine().counts.delayed_copies;
}

std::int64_t own_launches() { return launches_here; }

Counts counts() {
  const Lock lock(machine().mutex);
  return machine().counts;
}

bool has_context(int device) {
  const Lock lock(machine().mutex);
  return machine().cards.at(device).has_context;
}

void occupy(int device, std::int64_t bytes) {
  const Lock lock(machine().mutex);
  machine().cards.at(device).occupied = bytes;
}

bool exists(int device) { return device >= 0 && device < static_cast<int>(machine().cards.size()); }

int capability(int /*device*/) { return static_cast<int>(setting("TORCHMEM_CARD_SM", 52)); }

std::int64_t open_context(int device) {
  const Lock lock(machine().mutex);
  Card& own = machine().cards[device];
  if (!std::exchange(own.has_context, true)) own.used += kContextBytes;
  return std::max<std::int64_t>(machine().card_size - own.used - own.occupied, 0);
}

void* behind(const void* address, int device) {
  if (address == nullptr) return nullptr;
  int found = -1;
  char* const bytes = find_bytes(address, &found);
  if (found != device) throw std::runtime_error("an illegal memory access was encountered");
  return bytes;
}

void count_launch(int device) {
  const Lock lock(machine().mutex);
  open_context(device);
  ++machine().counts.launches;
  ++launches_here;
}

void count_synchronisation() {
  const Lock lock(machine().mutex);
  ++machine().counts.synchronisations;
}

}  // namespace card

extern "C" {

// For R's .C(): the four counts, and then whether each of the first two cards has a context.
void card_counts(double* out) {
  const card::Counts now = card::counts();
  const std::int64_t all[] = {now.launches,         now.synchronisations,
                              now.mallocs,          now.frees,
                              card::has_context(0), card::exists(1) && card::has_context(1)};
  std::copy(std::begin(all), std::end(all), out);
}

void card_occupy(const double* bytes) { card::occupy(0, static_cast<std::int64_t>(*bytes)); }

// Devices.

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(machine().cards.size());
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!card::exists(device)) return fail(cudaErrorInvalidDevice);
  current = device;
  card::open_context(current);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!card::exists(device)) return fail(cudaErrorInvalidDevice);
  *properties = {};
  std::strcpy(properties->name, "Simulated card");
  properties->totalGlobalMem = machine().card_size;
  const int capability = card::capability(device);
  properties->major = capability / 10;
  properties->minor = capability % 10;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  if (error == cudaErrorIllegalState) return "a copy has not waited for the card's earlier work";
  if (error == cudaErrorInvalidDevice) return "invalid device ordinal";
  return "the simulated card cannot do this";
}

// Memory.

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = card::open_context(current);
  *total = machine().card_size;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, std::size_t wanted) {
  constexpr std::size_t kPage = 4096;
  const std::size_t size = (std::max<std::size_t>(wanted, 1) + kPage - 1) / kPage * kPage;
  const Lock lock(machine().mutex);
  if (size > static_cast<std::size_t>(card::open_context(current)))
    return fail(cudaErrorMemoryAllocation);
  auto* start = static_cast<char*>(
      mmap(nullptr, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (start == MAP_FAILED || mprotect(start + size, size, PROT_READ | PROT_WRITE) != 0)
    std::abort();
  madvise(start + size, size, MADV_HUGEPAGE);
  machine().segments[start] = {size, current};
  machine().cards[current].used += static_cast<std::int64_t>(size);
  ++machine().counts.mallocs;
  *data = start;
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  card::finish_copies();
  const Lock lock(machine().mutex);
  const auto found = machine().segments.extract(static_cast<char*>(data));
  if (found.empty()) return fail(cudaErrorInvalidValue);
  munmap(data, 2 * found.mapped().size);
  machine().cards[found.mapped().device].used -= static_cast<std::int64_t>(found.mapped().size);
  ++machine().counts.frees;
  ++machine().counts.synchronisations;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind /*kind*/) {
  card::copy(to, from, size);
  return synchronise();
}

// Streams.

cudaError_t cudaDeviceSynchronize() {
  card::finish_copies();
  return synchronise();
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

}  // extern "C"
