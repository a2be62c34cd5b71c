#include "core/cuda/crash_guard.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef _WIN32
#include <share.h>
#else
#include <sys/file.h>
#endif

#include <filesystem>
#include <tuple>

#include "core/cuda/libraries.h"

namespace torchmem::cuda {
namespace {

namespace fs = std::filesystem;

fs::path& crash_folder() {
  static fs::path folder;
  return folder;
}

// Negative if the file cannot be had, or another guard has it. The lock ends with the process.
int open_locked(const fs::path& path) {
#ifdef _WIN32
  return _wsopen(path.c_str(), _O_CREAT | _O_RDWR | _O_NOINHERIT, _SH_DENYRW, _S_IREAD | _S_IWRITE);
#else
  const int file = open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0 || flock(file, LOCK_EX | LOCK_NB) == 0) return file;
  close(file);
  return -1;
#endif
}

std::string file_name(const Device& device) {
  std::string version = device.name() + nvrtc_version();
  for (const Header& header : kernel_headers()) version += header.text;
  return concatenate("trial-", std::hex, std::hash<std::string>()(version), ".txt");
}

bool works(Device& device) {
  try {
    device.seconds([] {});
    return true;
  } catch (const Failure&) {
    return false;
  }
}

}  // namespace

void remember_crashes_in(const std::string& folder) { crash_folder() = fs::u8path(folder); }

CrashGuard::CrashGuard(Device& device, const std::string& what) : device_(device) {
  if (crash_folder().empty()) return;
  std::error_code unwritable;
  fs::create_directories(crash_folder(), unwritable);
  const fs::path path = crash_folder() / file_name(device);
  file_ = open_locked(path);
  if (file_ < 0) return;
  if (lseek(file_, 0, SEEK_END) > 0) {
    close(file_);
    throw Failure("a process died while it was trying torchmem's kernels on ", device.name(),
                  ". To try them again, delete ", path.u8string());
  }
  const std::string line = concatenate(device.name(), ": ", what, "\n");
  std::ignore = write(file_, line.data(), line.size());
}

CrashGuard::~CrashGuard() {
  if (file_ < 0) return;
  if (works(device_)) std::ignore = ftruncate(file_, 0);
  close(file_);
}

}  // namespace torchmem::cuda
