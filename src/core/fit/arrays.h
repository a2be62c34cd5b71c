// Arrays of doubles that belong to the host, and the floats that the network takes and gives.
#pragma once

#include <vector>

#include "core/convlstm/sizes.h"

namespace torchmem::fit {

using convlstm::Index;
using convlstm::Sizes;

// With any strides, so that overlapping windows of one series need no copy.
struct Array {
  double* data = nullptr;  // null for one that is absent
  Sizes sizes, strides;

  bool defined() const { return data != nullptr; }
  // Along the first dimension.
  Array rows(Index first, Index count) const;
};

// The network sees (values - centre) / scale.
struct Source {
  Array values;                       // (sample, time, channel, height, width)
  std::vector<double> centre, scale;  // for each channel
};

// Dense, with the last dimension running fastest.
struct Floats {
  Sizes sizes;
  std::vector<float> values;
};

// In these, the floats lie as those of Floats do. Missing values stay NaN.
void read_floats(const Array& from, float* to);
void write_floats(const float* from, const Array& to);
void gather(const Source& source, const Sizes& rows, float* to);

// Here the first dimension runs fastest, as it does in the host's own arrays.
void copy_dense(const Array& from, double* to);

}  // namespace torchmem::fit
