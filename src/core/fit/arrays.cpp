#include "core/fit/arrays.h"

#include "core/error.h"

namespace torchmem::fit {
namespace {

// Visits what lies behind `first` in the dimensions from `dim` on, the last running fastest.
template <class Visit>
void for_each_value(const Array& array, std::size_t dim, double* first, const Visit& visit) {
  const Index size = array.sizes[dim];
  const Index stride = array.strides[dim];
  if (dim + 1 == array.sizes.size()) {
    for (Index i = 0; i < size; ++i) visit(first[i * stride]);
  } else {
    for (Index i = 0; i < size; ++i) for_each_value(array, dim + 1, first + i * stride, visit);
  }
}

}  // namespace

Array Array::rows(Index first, Index count) const {
  Array part{data + first * strides.at(0), sizes, strides};
  part.sizes[0] = count;
  return part;
}

void read_floats(const Array& from, float* to) {
  for_each_value(from, 0, from.data, [&](double value) { *to++ = static_cast<float>(value); });
}

void write_floats(const float* from, const Array& to) {
  for_each_value(to, 0, to.data, [&](double& value) { value = *from++; });
}

void copy_dense(const Array& from, double* to) {
  Array reversed{from.data, {}, {}};
  for (std::size_t i = from.sizes.size(); i-- > 0;) {
    if (from.sizes[i] == 1 && (i > 0 || !reversed.sizes.empty())) continue;
    reversed.sizes.push_back(from.sizes[i]);
    reversed.strides.push_back(from.strides[i]);
  }
  for_each_value(reversed, 0, from.data, [&](double value) { *to++ = value; });
}

void gather(const Source& source, const Sizes& rows, float* to) {
  const Array& all = source.values;
  for (const Index row : rows) {
    if (row < 0 || row >= all.sizes[0]) throw InputError("There is no sample ", row + 1, ".");
    for (Index step = 0; step < all.sizes[1]; ++step) {
      for (Index channel = 0; channel < all.sizes[2]; ++channel) {
        const double centre = source.centre.at(channel);
        const double scale = source.scale.at(channel);
        const Index first = row * all.strides[0] + step * all.strides[1] + channel * all.strides[2];
        for_each_value(all, 3, all.data + first,
                       [&](double value) { *to++ = static_cast<float>((value - centre) / scale); });
      }
    }
  }
}

}  // namespace torchmem::fit
