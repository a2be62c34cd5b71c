#include "lantern/library.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace torchmem::lantern {
namespace {

#ifdef _WIN32
// A module is found by its file's name alone.
void* find_loaded(const std::string& path) {
  return GetModuleHandleA(path.substr(path.find_last_of("/\\") + 1).c_str());
}

// GetProcAddress() does not search a module's dependencies, as dlsym() does.
void* look_up(void* library, const char* name) {
  for (const HMODULE module : {static_cast<HMODULE>(library), GetModuleHandleA("torch_cpu.dll")}) {
    if (const FARPROC found = module != nullptr ? GetProcAddress(module, name) : nullptr) {
      return reinterpret_cast<void*>(found);
    }
  }
  return nullptr;
}
#else
void* find_loaded(const std::string& path) { return dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD); }

void* look_up(void* library, const char* name) { return dlsym(library, name); }
#endif

void* bound_library = nullptr;
const Symbol* last_symbol = nullptr;

const Function<const char*()> last_error("lanternLastError");
const Function<void()> clear_last_error("lanternLastErrorClear");

}  // namespace

Symbol::Symbol(const char* name) noexcept : name_(name), next_(last_symbol) { last_symbol = this; }

void bind(const std::string& path) {
  void* library = find_loaded(path);
  if (library == nullptr) throw Error("R torch has not loaded " + path);
  for (const Symbol* symbol = last_symbol; symbol != nullptr; symbol = symbol->next_) {
    if (look_up(library, symbol->name_) == nullptr) {
      throw Error(std::string("this version of R torch's runtime lacks ") + symbol->name_);
    }
  }
  for (const Symbol* symbol = last_symbol; symbol != nullptr; symbol = symbol->next_) {
    symbol->address_ = look_up(library, symbol->name_);
  }
  bound_library = library;
}

bool is_bound() { return bound_library != nullptr; }

void* find_symbol(const char* name) { return is_bound() ? look_up(bound_library, name) : nullptr; }

void check_error() {
  const char* text = last_error.unchecked()();
  if (text == nullptr) return;
  const std::string message(text);
  clear_last_error.unchecked()();
  throw Error(message);
}

}  // namespace torchmem::lantern
