// The errors that the core raises on purpose. Bindings give each its own condition class.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace torchmem {

// The parts as a stream prints them, one after another.
template <class... Parts>
std::string concatenate(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// The caller passed something that cannot work. The message says what was expected and what came.
class InputError : public std::invalid_argument {
 public:
  template <class... Parts>
  explicit InputError(const Parts&... parts) : std::invalid_argument(concatenate(parts...)) {}
};

}  // namespace torchmem
