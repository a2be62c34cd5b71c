// A temporary folder, which goes with the object.
#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <string>

struct Folder {
  Folder() { std::filesystem::create_directories(path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((path / name).parent_path());
    std::ofstream(path / name) << text;
  }

  const std::filesystem::path path = std::filesystem::temp_directory_path() /
                                     ("torchmem-" + std::to_string(std::random_device{}()));
};
