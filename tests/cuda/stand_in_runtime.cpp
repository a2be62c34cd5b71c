// As much of the CUDA runtime as LibTorch's caching allocator calls, for one card of 3 GiB. It
// hands out addresses with no memory behind them.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <mutex>

namespace {

constexpr std::size_t kCard = std::size_t{3} << 30;
constexpr std::size_t kContext = std::size_t{200} << 20;

struct Card {
  std::mutex mutex;
  std::map<void*, std::size_t> segments;
  std::size_t used = kContext;
  std::uintptr_t next = std::uintptr_t{1} << 44;
};

Card& card() {
  static auto* const instance = new Card;
  return *instance;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** data, std::size_t size) {
  const std::lock_guard<std::mutex> lock(card().mutex);
  if (size > kCard - card().used) return cudaErrorMemoryAllocation;
  *data = reinterpret_cast<void*>(card().next);
  card().next += size;
  card().used += card().segments[*data] = size;
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  const std::lock_guard<std::mutex> lock(card().mutex);
  card().used -= card().segments[data];
  card().segments.erase(data);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const std::lock_guard<std::mutex> lock(card().mutex);
  *free = kCard - card().used;
  *total = kCard;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  properties->totalGlobalMem = kCard;
  return cudaSuccess;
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

cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) {
  return cudaSuccess;
}
}
