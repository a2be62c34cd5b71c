// A file that is added to, and now and then replaced whole. Each write reaches the system at once,
// so it outlives the process. A failure throws std::runtime_error.
#pragma once

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>

namespace torchmem::memory {

class LogFile {
 public:
  // `path` is in UTF-8. Nothing is written until replace().
  explicit LogFile(const std::string& path);

  // Whenever the process dies, the path has either the old text or the new.
  void replace(const std::string& text);
  void append(const std::string& text);
  // How much has been appended since replace().
  std::size_t growth() const { return growth_; }
  // False in a child that was forked since it was made.
  bool is_ours() const;

 private:
  const std::filesystem::path path_;
  const int process_;
  std::ofstream stream_;
  std::size_t growth_ = 0;
};

}  // namespace torchmem::memory
