// Spilling and checkpoints: the two things that become of the tensors that autograd saves.
#include "core/error.h"
#include "core/memory/process.h"
#include "libtorch/memory/checkpoint/recorder.h"
#include "libtorch/memory/spill/store.h"
#include "r/values.h"

using namespace torchmem;
using torchmem::r::guarded;

// A negative `cap` stands for the default. Returns whether the folder is held in main memory.
// [[Rcpp::export(rng = false)]]
bool native_start_spilling(const std::string& folder, double cap) {
  return guarded([&] {
    const memory::Bytes bytes = cap < 0 ? memory::kUnknown
                                : cap >= static_cast<double>(memory::kNoLimit)
                                    ? memory::kNoLimit
                                    : static_cast<memory::Bytes>(cap);
    std::shared_ptr<memory::SpillFile> file;
    try {
      file = std::make_shared<memory::SpillFile>(folder, bytes);
    } catch (const std::runtime_error& error) {
      throw InputError("`spill` must be a folder that you can write to, but ", error.what(), ".");
    }
    memory::SpillStore::instance().use(file);
    memory::manager().set_spiller(&memory::SpillStore::instance());
    return file->is_in_memory();
  });
}

// [[Rcpp::export(rng = false)]]
void native_stop_spilling() {
  memory::manager().set_spiller(nullptr);
  memory::SpillStore::instance().use(nullptr);
}

// [[Rcpp::export(rng = false)]]
void native_begin_checkpoint() { guarded(checkpoint::begin); }

// [[Rcpp::export(rng = false)]]
void native_end_checkpoint() { guarded(checkpoint::end); }
