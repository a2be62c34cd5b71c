// A CUDAAllocator that hands every call on to another.
//
// LibTorch changes these methods' parameters, and adds methods, in nearly every release. So each
// override takes its signature from the header that it is compiled against, and is left out where
// that header has no such method.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

namespace torchmem::memory::cuda {

using c10::cuda::CUDACachingAllocator::CUDAAllocator;

struct ForwardingBase : CUDAAllocator {
  // Overloaded in later releases, which then call this one.
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    inner->recordStream(data, stream);
  }

  CUDAAllocator* inner = nullptr;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define TORCHMEM_FORWARDED(X) \
  X(raw_alloc) X(raw_alloc_with_stream) X(raw_delete) X(raw_deleter) X(copy_data) X(init) \
  X(initialized) X(getMemoryFraction) X(setMemoryFraction) X(getExpandableSegmentSizes) \
  X(emptyCache) X(enable) X(isEnabled) X(cacheInfo) X(getBaseAllocation) X(getDeviceStats) \
  X(resetAccumulatedStats) X(resetPeakStats) X(snapshot) X(beginAllocateToPool) \
  X(endAllocateToPool) X(releasePool) X(getPoolUseCount) X(ensureExistsAndIncrefPool) \
  X(createOrIncrefPool) X(setUseOnOOM) X(setNoSplit) X(checkPoolLiveAllocations) \
  X(shareIpcHandle) X(getIpcDevPtr) X(isHistoryEnabled) X(recordHistory) X(recordAnnotation) \
  X(pushCompileContext) X(popCompileContext) X(setUserMetadata) X(getUserMetadata) \
  X(attachOutOfMemoryObserver) X(attachAllocatorTraceTracker) X(enablePeerAccess) X(memcpyAsync) \
  X(getCheckpointState) X(setCheckpointPoolState) X(getMemoryInfo) X(markCaptureBegin) \
  X(markCaptureEnd) X(getContextForPointer) X(attachOomRejectionObserver) X(allocateWithAddress) \
  X(name)
// clang-format on

#define TORCHMEM_OVERRIDE(method, qualifier)                                         \
  template <class Base, class Result, class Owner, class... Arguments>               \
  struct Override_##method<Base, Result (Owner::*)(Arguments...) qualifier> : Base { \
    Result method(Arguments... arguments) qualifier override {                       \
      return this->inner->method(std::forward<Arguments>(arguments)...);             \
    }                                                                                \
  };

#define TORCHMEM_MIXIN(method)                                            \
  template <class Base, class Signature>                                  \
  struct Override_##method;                                               \
  TORCHMEM_OVERRIDE(method, )                                             \
  TORCHMEM_OVERRIDE(method, const)                                        \
  template <class Base, class Api = CUDAAllocator, class = void>          \
  struct Forward_##method : Base {};                                      \
  template <class Base, class Api>                                        \
  struct Forward_##method<Base, Api, std::void_t<decltype(&Api::method)>> \
      : Override_##method<Base, decltype(&Api::method)> {};

#define TORCHMEM_OPEN(method) Forward_##method <
#define TORCHMEM_CLOSE(method) >
// NOLINTEND(bugprone-macro-parentheses)

TORCHMEM_FORWARDED(TORCHMEM_MIXIN)

// All but allocate().
using ForwardingAllocator = TORCHMEM_FORWARDED(TORCHMEM_OPEN) ForwardingBase
    TORCHMEM_FORWARDED(TORCHMEM_CLOSE);

}  // namespace torchmem::memory::cuda
