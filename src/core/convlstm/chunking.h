// How much a backend on a library's convolutions takes at once. It is here, and not with that
// backend, so that a dry run can ask in any build and for any device.
#pragma once

#include "core/convlstm/backend.h"

namespace torchmem::convlstm {

struct ChunkedLayer {
  LayerShape shape;
  Type type;
  bool on_cpu;
  bool fused_gates;  // or else they are tensor operations, each with a result of its own
};

struct Chunking {
  Index group;  // samples
  Index steps;
  // The most that the operations' results hold at one time. The library allocates them itself, and
  // a convolution's inner workspace comes on top.
  Index bytes;
};

// The largest chunk whose workspace is in proportion to the layer and fits the host's headroom. It
// is never less than one step of one sample.
Chunking choose_chunking(const ChunkedLayer& layer, const Work& work, Host& host);

}  // namespace torchmem::convlstm
