#include <catch2/catch.hpp>

#include "core/memory/control_groups.h"
#include "core/memory/mac_pages.h"
#include "folder.h"

using namespace torchmem::memory;

namespace {

struct Linux : Folder {
  Linux() { write("proc/meminfo", "MemTotal: 8000 kB\nMemFree: 1 kB\nMemAvailable: 6000 kB\n"); }
  Capacity memory() const { return linux_memory(path.string()); }
};

}  // namespace

TEST_CASE_METHOD(Linux, "without a limit, the machine's available memory is free") {
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/memory.max", "max\n");
  CHECK(memory().free == 6000 * kKiB);
  CHECK(memory().total == 8000 * kKiB);
}

TEST_CASE_METHOD(Linux, "a limit binds through any ancestor, and the page cache counts as free") {
  write("proc/self/cgroup", "0::/job/task\n");
  write("sys/fs/cgroup/job/task/memory.max", "max\n");
  write("sys/fs/cgroup/job/memory.max", "8000\n");
  write("sys/fs/cgroup/job/memory.current", "7900\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 1000\ninactive_file 500\nactive_file 6400\n");
  CHECK(memory().total == 8000);
  CHECK(memory().free == 7000);
}

TEST_CASE_METHOD(Linux, "memory.high is a limit too, and a group may be past it") {
  write("proc/self/cgroup", "0::/job\n");
  write("sys/fs/cgroup/job/memory.max", "max\n");
  write("sys/fs/cgroup/job/memory.high", "5000\n");
  write("sys/fs/cgroup/job/memory.current", "3000\n");
  CHECK(memory().total == 5000);
  CHECK(memory().free == 2000);
  write("sys/fs/cgroup/job/memory.current", "5100\n");
  CHECK(memory().free == 0);
}

TEST_CASE_METHOD(Linux,
                 "version 1 is read likewise, where a container sees its group as the root") {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,memory:/hidden\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "3900\n");
  write("sys/fs/cgroup/memory/memory.stat",
        "active_file 1\ntotal_inactive_file 900\ntotal_active_file 2000\n");
  CHECK(memory().total == 4000);
  CHECK(memory().free == 3000);
}

TEST_CASE("on macOS, what programs, the kernel and the compressor do not hold is free") {
  constexpr Bytes kPage = 16 * kKiB;
  MacPages pages{kPage, 500, 50, 100, 150, false};
  CHECK(mac_memory(1000 * kPage, pages).free == 300 * kPage);
  CHECK(mac_memory(600 * kPage, pages).free == 0);
  pages.is_pressure_critical = true;
  CHECK(mac_memory(1000 * kPage, pages).free == 0);
}
