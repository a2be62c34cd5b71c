#include "core/convlstm/cuda/workspace.h"

#include "core/convlstm/chunking.h"

namespace torchmem::convlstm::cuda {
namespace {

using kernels::kColumns;

constexpr Index kFloatBytes = size_of(Type::kFloat32);

// More samples at once fill the card, and save launches. Only a chunk of one step costs an extra
// launch.
constexpr Index kFewestSteps = 2;
// The share of the workspace that the splits' sums may take.
constexpr Index kSplitShare = 5;
// The padding of a tiny layer's weight may outweigh all else. That is no reason to cut its batch
// up.
constexpr Index kLeastWorkspace = Index{256} << 10;

}  // namespace

Division divide(const LayerShape& shape, const Tilings& tilings, const Work& work, Host& host) {
  const Type type = tilings.type();
  const Chunking theirs = choose_chunking({shape, type, false, true}, work, host);
  Index room = theirs.bytes + theirs.group * work.sample_bytes -
               kFloatBytes * (packed_words(tilings.backward) + packed_words(tilings.input) +
                              (work.forward ? packed_words(tilings.forward) : 0));

  const Index split_bytes = split_floats(shape) * kFloatBytes;
  const Index splits = work.parameter_gradients
                           ? std::clamp<Index>(room / kSplitShare / split_bytes, 1, tilings.splits)
                           : 1;
  room = std::max(room - (splits > 1 ? splits * split_bytes : 0), kLeastWorkspace);

  // A step's masked h lies beside its dz.
  const Index dz = (kColumns + (shape.masks_h ? 1 : 0)) * shape.state_size() * size_of(type);
  const auto evened = [](Index total, Index most) {
    return ceil_div(total, ceil_div(total, std::clamp<Index>(most, 1, total)));
  };
  const Index span = work.longest_span;
  const Index fewest = ceil_div(span, std::max<Index>(span / kFewestSteps, 1));
  const Index group = evened(shape.batch, room / (fewest * dz + work.sample_bytes));
  return {group, evened(span, (room / group - work.sample_bytes) / dz), splits};
}

}  // namespace torchmem::convlstm::cuda
