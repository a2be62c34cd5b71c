// The errors that the core raises on purpose. Bindings give each its own condition class.
#pragma once

#include <c10/util/StringUtil.h>

#include <stdexcept>

namespace torchmem {

// The caller passed something that cannot work. The message says what was expected and what came.
class InputError : public std::invalid_argument {
 public:
  template <class... Parts>
  explicit InputError(const Parts&... parts) : std::invalid_argument(c10::str(parts...)) {}
};

}  // namespace torchmem
