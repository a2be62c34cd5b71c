// Streams, events and pinned memory. A copy of pinned memory on a stream of its own happens as late
// as it may: only once something waits for it. So a missing wait gives wrong bytes. One that has
// not itself waited for the default stream is refused.
#include <cuda_runtime_api.h>

#include <deque>
#include <list>
#include <mutex>
#include <set>

#include "card.h"

struct CUstream_st {
  struct Copy {
    void* to;
    const void* from;
    std::size_t size;
  };
  std::deque<Copy> waiting;
  std::size_t done = 0;

  std::size_t end() const { return done + waiting.size(); }
  void run_until(std::size_t position) {
    for (; done < position; ++done, waiting.pop_front()) {
      card::copy(waiting.front().to, waiting.front().from, waiting.front().size);
    }
  }
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::size_t position = 0;
  std::int64_t launches = 0;  // of the thread that recorded it

  void finish() const {
    if (stream != nullptr) stream->run_until(position);
  }
};

namespace {

struct Streams {
  std::mutex mutex;
  std::list<CUstream_st> all;
  std::set<const void*> pinned;
};

Streams& streams() {
  static auto* const instance = new Streams;
  return *instance;
}

struct StreamLock {
  const std::lock_guard<std::mutex> guard{streams().mutex};
};

// How many of this thread's launches another stream has waited for.
thread_local std::int64_t awaited_launches = 0;

cudaError_t host_has_waited() {
  int device = 0;
  cudaGetDevice(&device);
  card::open_context(device);
  card::count_synchronisation();
  return cudaSuccess;
}

}  // namespace

void card::finish_copies() {
  const StreamLock lock;
  for (CUstream_st& stream : streams().all) stream.run_until(stream.end());
}

extern "C" {

cudaError_t cudaHostRegister(void* data, std::size_t /*size*/, unsigned /*flags*/) {
  const StreamLock lock;
  return streams().pinned.insert(data).second ? cudaSuccess : cudaErrorHostMemoryAlreadyRegistered;
}

cudaError_t cudaHostUnregister(void* data) {
  const StreamLock lock;
  return streams().pinned.erase(data) > 0 ? cudaSuccess : cudaErrorHostMemoryNotRegistered;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const StreamLock lock;
  *stream = &streams().all.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  if (stream == nullptr) {
    card::copy(to, from, size);
    return cudaSuccess;
  }
  if (awaited_launches != card::own_launches()) return cudaErrorIllegalState;
  const StreamLock lock;
  stream->waiting.push_back({to, from, size});
  if (streams().pinned.count(card::is_on_card(to) ? from : to) > 0) {
    card::count_delayed_copy();
    return cudaSuccess;
  }
  stream->run_until(stream->end());
  return host_has_waited();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const StreamLock lock;
  if (stream != nullptr) stream->run_until(stream->end());
  return host_has_waited();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const StreamLock lock;
  *event = {stream, stream != nullptr ? stream->end() : 0, card::own_launches()};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const StreamLock lock;
  const bool is_done = event->stream == nullptr || event->stream->done >= event->position;
  return is_done ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const StreamLock lock;
  event->finish();
  return host_has_waited();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const StreamLock lock;
  if (stream != nullptr && event->stream == nullptr) awaited_launches = event->launches;
  if (stream != event->stream) event->finish();
  return cudaSuccess;
}

}  // extern "C"
