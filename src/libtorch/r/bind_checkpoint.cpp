#include "libtorch/memory/checkpoint/recorder.h"
#include "r/values.h"

using namespace torchmem;

// [[Rcpp::export(rng = false)]]
void native_begin_checkpoint() { r::guarded(checkpoint::begin); }

// [[Rcpp::export(rng = false)]]
void native_end_checkpoint() { r::guarded(checkpoint::end); }
