#include "core/memory/log_file.h"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>

#include "core/error.h"

namespace torchmem::memory {
namespace {

namespace fs = std::filesystem;

// A failed stream is closed, or a forked child might write out what is left in its buffer.
void check(std::ofstream& stream) {
  if (stream) return;
  const int code = errno != 0 ? errno : EIO;
  stream.close();
  throw std::system_error(code, std::generic_category());
}

void write(std::ofstream& stream, const std::string& text) {
  stream.write(text.data(), static_cast<std::streamsize>(text.size())).flush();
  check(stream);
}

void open(std::ofstream& stream, const fs::path& path) {
  stream.open(path, std::ios::binary | std::ios::app);
  check(stream);
}

}  // namespace

LogFile::LogFile(const std::string& path) : path_(fs::u8path(path)), process_(getpid()) {}

bool LogFile::is_ours() const { return getpid() == process_; }

void LogFile::replace(const std::string& text) {
  stream_.close();  // Windows does not rename over an open file
  const fs::file_status old = fs::symlink_status(path_);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    throw std::runtime_error("Not a regular file");
  }
  fs::path draft = path_;
  draft +=
      concatenate(".", process_, "-", std::chrono::steady_clock::now().time_since_epoch().count());
  try {
    std::ofstream stream;
    open(stream, draft);
    std::error_code unsupported;  // not every file system has permissions
    if (fs::exists(old)) fs::permissions(draft, old.permissions(), unsupported);
    write(stream, text);
    stream.close();
    check(stream);
    fs::rename(draft, path_);
  } catch (...) {
    std::error_code absent;
    fs::remove(draft, absent);
    throw;
  }
  open(stream_, path_);
  growth_ = 0;
}

void LogFile::append(const std::string& text) {
  write(stream_, text);
  growth_ += text.size();
}

}  // namespace torchmem::memory
