#include "core/memory/system.h"

#if defined(_WIN32)

#define PSAPI_VERSION 2  // so that it needs no library but kernel32
#include <malloc.h>
#include <windows.h>
// After windows.h.
#include <psapi.h>

#include <algorithm>

namespace torchmem::memory {

// Windows refuses a request once it cannot commit it, even if it has physical memory to spare.
Capacity system_memory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof(status);
  if (GlobalMemoryStatusEx(&status) == 0) return {};
  return {static_cast<Bytes>(std::min(status.ullAvailPhys, status.ullAvailPageFile)),
          static_cast<Bytes>(status.ullTotalPhys)};
}

Bytes resident_bytes() {
  PROCESS_MEMORY_COUNTERS counters{};
  if (GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof(counters)) == 0) return kUnknown;
  return static_cast<Bytes>(counters.WorkingSetSize);
}

void trim_heap() { _heapmin(); }

// Unlocking pages that are not locked takes them out of the working set.
void discard_pages(void* data, Bytes size) {
  VirtualAlloc(data, size, MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(data, size);
}

}  // namespace torchmem::memory

#elif defined(__APPLE__)

#include <mach/mach.h>
#include <malloc/malloc.h>
#include <sys/mman.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include "core/memory/mac_pages.h"

namespace torchmem::memory {

Capacity system_memory() {
  constexpr int kCriticalPressure = 4;
  const Bytes total = Bytes{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  const mach_port_t host = mach_host_self();  // a forked child has another
  vm_statistics64_data_t counts{};
  mach_msg_type_number_t size = HOST_VM_INFO64_COUNT;
  vm_size_t page_size = 0;
  const bool answered =
      host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&counts), &size) ==
          KERN_SUCCESS &&
      host_page_size(host, &page_size) == KERN_SUCCESS;
  mach_port_deallocate(mach_task_self(), host);
  if (!answered) return {kUnknown, total};
  int pressure = 0;
  std::size_t width = sizeof(pressure);
  sysctlbyname("kern.memorystatus_vm_pressure_level", &pressure, &width, nullptr, 0);
  return mac_memory(
      total, {static_cast<Bytes>(page_size), counts.internal_page_count, counts.purgeable_count,
              counts.wire_count, counts.compressor_page_count, pressure >= kCriticalPressure});
}

Bytes resident_bytes() {
  task_vm_info_data_t info{};
  mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
  const kern_return_t status =
      task_info(mach_task_self(), TASK_VM_INFO, reinterpret_cast<task_info_t>(&info), &count);
  return status == KERN_SUCCESS ? static_cast<Bytes>(info.phys_footprint) : kUnknown;
}

void trim_heap() { malloc_zone_pressure_relief(nullptr, 0); }

void discard_pages(void* data, Bytes size) { madvise(data, size, MADV_FREE); }

}  // namespace torchmem::memory

#else

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "core/memory/control_groups.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace torchmem::memory {

Capacity system_memory() { return linux_memory(); }

Bytes resident_bytes() {
  std::ifstream file("/proc/self/statm");
  Bytes mapped = 0;
  Bytes resident = 0;
  return file >> mapped >> resident ? resident * sysconf(_SC_PAGESIZE) : kUnknown;
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void discard_pages(void* data, Bytes size) { madvise(data, size, MADV_DONTNEED); }

}  // namespace torchmem::memory

#endif
