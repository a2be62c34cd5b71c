// The bindings that only the portable library has.
#include "lantern/library.h"
#include "values.h"

using namespace torchmem;
using namespace torchmem::r;

namespace {

const lantern::Function<int()> get_num_threads("_lantern_get_num_threads");
const lantern::Function<void(int)> set_num_threads("_lantern_set_num_threads");

}  // namespace

void r::rethrow_for_r() {
  try {
    throw;
  } catch (const lantern::Error& error) {
    throw TorchError(error.what());
  }
}

int r::exchange_threads(int count) {
  if (!lantern::is_bound()) return 1;
  const int old = get_num_threads();
  if (count > 0 && count != old) set_num_threads(count);
  return old;
}
