// What the core borrows from the program around it.
#pragma once

#include <memory>
#include <string>

#include "core/convlstm/view.h"

namespace torchmem::convlstm {

// Workspace on the layer's device. It goes back to the host when the last copy of `owner` dies.
struct Block {
  std::shared_ptr<void> owner;
  void* data = nullptr;    // best aligned to 64 bytes
  void* handle = nullptr;  // for View::handle
};

// The layer's weight in a backend's own layout.
struct PreparedWeight {
  Block block;
  bool filled = false;
};

// The core calls a host, and drops its blocks, only on the thread that called the core.
class Host {
 public:
  virtual ~Host() = default;
  // `count` elements, at least one, with any values. Throws when there is no room.
  virtual Block allocate(Type type, Index count) = 0;
  // The bytes that can still be allocated, up to `wanted`.
  virtual Index headroom(Index wanted) { return wanted; }
  // A host that knows the weight to be unchanged may hand out again what it gave for `layout`.
  virtual std::shared_ptr<PreparedWeight> prepared_weight(const std::string& /*layout*/, Type type,
                                                          Index count) {
    return std::make_shared<PreparedWeight>(PreparedWeight{allocate(type, count)});
  }
};

}  // namespace torchmem::convlstm
