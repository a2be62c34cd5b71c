#include "core/fork.h"

#include <unistd.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <string>

namespace torchmem {
namespace {

// Linux's flag PF_FORKNOEXEC, in the seventh field after the program's name.
bool has_forked_without_exec() {
#ifdef __linux__
  constexpr unsigned kForkNoExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  return fields >> flags && (flags & kForkNoExec) != 0;
#else
  return false;
#endif
}

const auto kLoadedIn = getpid();
std::atomic<bool> forked_earlier{false};

}  // namespace

bool is_forked_child() {
  static const bool flagged = has_forked_without_exec();
  return flagged || forked_earlier || getpid() != kLoadedIn;
}

void note_earlier_fork() { forked_earlier = true; }

}  // namespace torchmem
