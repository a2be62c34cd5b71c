// A library that links to an OpenMP of its own, as the official LibTorch does.
#include <omp.h>

extern "C" int thread_count() { return omp_get_max_threads(); }
extern "C" int in_parallel() { return omp_in_parallel(); }
