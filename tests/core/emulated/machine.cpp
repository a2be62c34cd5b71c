#include "machine.h"

#include <iterator>

namespace card {
namespace {

Counts so_far;

}  // namespace

Counts counts() { return so_far; }
bool exists(int device) {
  return device >= 0 && device < static_cast<int>(std::size(kCapabilities));
}
int capability(int device) { return kCapabilities[device]; }
std::int64_t open_context(int /*device*/) { return std::int64_t{1} << 30; }
void* behind(const void* address, int /*device*/) { return const_cast<void*>(address); }
void count_launch(int /*device*/) { ++so_far.launches; }
void count_synchronisation() { ++so_far.synchronisations; }

}  // namespace card
