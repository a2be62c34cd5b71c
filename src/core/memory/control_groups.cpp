#include "core/memory/control_groups.h"

#include <algorithm>
#include <array>
#include <fstream>

namespace torchmem::memory {
namespace {

// The number that follows `key`, or the file's first word when there is no key.
Bytes read_number(const std::string& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  Bytes value = 0;
  return file >> value ? value : kUnknown;
}

void tighten(Bytes& bound, Bytes value) { bound = bound < 0 ? value : std::min(bound, value); }

struct GroupFiles {
  const char* mount;
  const char* usage;
  std::array<const char*, 2> limits;      // the second may be null
  std::array<const char*, 2> page_cache;  // keys of memory.stat
};

// Past memory.high the kernel throttles a group until it gives way, so that is a limit too.
constexpr GroupFiles kVersion2{"/sys/fs/cgroup",
                               "/memory.current",
                               {"/memory.max", "/memory.high"},
                               {"inactive_file", "active_file"}};
constexpr GroupFiles kVersion1{"/sys/fs/cgroup/memory",
                               "/memory.usage_in_bytes",
                               {"/memory.limit_in_bytes"},
                               {"total_inactive_file", "total_active_file"}};

// A group is charged for the files that it has read, but the kernel drops those pages on demand.
Bytes used_by(const std::string& folder, const GroupFiles& files) {
  Bytes used = read_number(folder + files.usage);
  for (const char* key : files.page_cache) {
    used -= std::max<Bytes>(read_number(folder + "/memory.stat", key), 0);
  }
  return used;
}

// A limit on any ancestor binds too, and a container sees its own group as the root.
void apply_groups(const std::string& root, const GroupFiles& files, std::string group,
                  Capacity& memory) {
  while (true) {
    const std::string folder = std::string(root).append(files.mount).append(group);
    for (const char* file : files.limits) {
      const Bytes limit = file != nullptr ? read_number(folder + file) : kUnknown;
      if (limit <= 0) continue;
      tighten(memory.total, limit);
      tighten(memory.free, limit - std::clamp<Bytes>(used_by(folder, files), 0, limit));
    }
    const std::size_t slash = group.rfind('/');
    if (slash == std::string::npos) return;
    group.resize(slash);
  }
}

}  // namespace

Capacity linux_memory(const std::string& root) {
  Capacity memory;
  const auto meminfo = [&](const char* key) {
    const Bytes kib = read_number(root + "/proc/meminfo", key);
    return kib < 0 ? kUnknown : kib * kKiB;
  };
  memory.free = meminfo("MemAvailable:");
  memory.total = meminfo("MemTotal:");

  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // As in "0::/job" for version 2, and "4:cpu,memory:/job" for version 1.
    const std::size_t first = line.find(':') + 1;
    const std::size_t last = line.find(':', first);
    const std::string controllers = "," + line.substr(first, last - first) + ",";
    const std::string group = line.substr(last + 1);
    if (controllers == ",,") apply_groups(root, kVersion2, group, memory);
    if (controllers.find(",memory,") != std::string::npos) {
      apply_groups(root, kVersion1, group, memory);
    }
  }
  return memory;
}

}  // namespace torchmem::memory
