#include "core/convlstm/view.h"

#include "core/error.h"

namespace torchmem::convlstm {

bool has_dense_frames(const Layout& layout, Leading leading) {
  Index expected = 1;
  for (Index dim = layout.rank - 1; dim >= static_cast<Index>(leading); --dim) {
    if (layout.sizes[dim] > 1 && layout.strides[dim] != expected) return false;
    expected *= layout.sizes[dim];
  }
  return layout.rank > static_cast<Index>(leading);
}

View view_of(void* data, Type type, const Layout& layout, Leading leading) {
  if (!has_dense_frames(layout, leading)) {
    throw InputError("An array must be dense from its channel on, but is not.");
  }
  View view{data, type, 1, 1, 1};
  for (auto dim = static_cast<Index>(leading); dim < layout.rank; ++dim) {
    view.size *= layout.sizes[dim];
  }
  if (leading != Leading::kNone) {
    view.samples = layout.sizes[0];
    view.sample_stride = layout.strides[0];
  }
  if (leading == Leading::kSamplesAndSteps) {
    view.steps = layout.sizes[1];
    view.step_stride = layout.strides[1];
  }
  return view;
}

}  // namespace torchmem::convlstm
