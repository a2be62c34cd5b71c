// The portable build has no native code, but R must build a library wherever there is a src/.
#include <R_ext/Rdynload.h>
#include <R_ext/Visibility.h>

extern "C" attribute_visible void R_init_torchmem(DllInfo* library) {
  R_registerRoutines(library, nullptr, nullptr, nullptr, nullptr);
  R_useDynamicSymbols(library, FALSE);
}
