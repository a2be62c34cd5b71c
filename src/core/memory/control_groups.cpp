#include "core/memory/control_groups.h"

#include <algorithm>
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
  const char *mount, *limit, *usage, *reclaimable;
};

constexpr GroupFiles kVersion2{"/sys/fs/cgroup", "/memory.max", "/memory.current", "inactive_file"};
constexpr GroupFiles kVersion1{"/sys/fs/cgroup/memory", "/memory.limit_in_bytes",
                               "/memory.usage_in_bytes", "total_inactive_file"};

// A limit on any ancestor binds too, and a container sees its own group as the root.
void apply_groups(const std::string& root, const GroupFiles& files, std::string group,
                  Capacity& memory) {
  while (true) {
    const std::string folder = std::string(root).append(files.mount).append(group);
    if (const Bytes limit = read_number(folder + files.limit); limit > 0) {
      const Bytes used =
          read_number(folder + files.usage) -
          std::max<Bytes>(read_number(folder + "/memory.stat", files.reclaimable), 0);
      tighten(memory.total, limit);
      tighten(memory.free, limit - std::clamp<Bytes>(used, 0, limit));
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
    const std::string group = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (line.rfind("0::", 0) == 0) apply_groups(root, kVersion2, group, memory);
    if (line.find(":memory:") != std::string::npos) apply_groups(root, kVersion1, group, memory);
  }
  return memory;
}

}  // namespace torchmem::memory
