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

}  // namespace torchmem::memory

#elif defined(__APPLE__)

#include <mach/mach.h>
#include <malloc/malloc.h>
#include <unistd.h>

namespace torchmem::memory {

// macOS compresses and swaps long before it runs out, so half is taken to be within reach.
Capacity system_memory() {
  const Bytes total = Bytes{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return {total / 2, total};
}

Bytes resident_bytes() {
  task_vm_info_data_t info{};
  mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
  const kern_return_t status =
      task_info(mach_task_self(), TASK_VM_INFO, reinterpret_cast<task_info_t>(&info), &count);
  return status == KERN_SUCCESS ? static_cast<Bytes>(info.phys_footprint) : kUnknown;
}

void trim_heap() { malloc_zone_pressure_relief(nullptr, 0); }

}  // namespace torchmem::memory

#else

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

}  // namespace torchmem::memory

#endif
