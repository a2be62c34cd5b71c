// R torch's C interface, bound at run time: lantern, and LibTorch's stable aoti_torch_* shim.
//
// On Windows another compiler built those libraries. So only C types cross, each side frees what it
// allocated, and no exception may leave a callback.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace torchmem::lantern {

// What lantern or LibTorch refused, in its own words.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Owns what lantern has allocated, and frees it with lantern's own deleter.
using Box = std::unique_ptr<void, void (*)(void*)>;

// Finds the lantern at `path`, which R torch must have loaded, and every Function in it. Throws an
// Error that names what is missing, and then changes nothing.
void bind(const std::string& path);
bool is_bound();

// A symbol that torchmem can do without. Null if it is missing, or before bind().
void* find_symbol(const char* name);

template <class Signature>
Signature* find(const char* name) {
  return reinterpret_cast<Signature*>(find_symbol(name));
}

// Lantern catches its exceptions, and keeps the last one's text. This clears and throws it, if any.
void check_error();

// A symbol that bind() demands. Define each at namespace scope, so that it exists by then.
class Symbol {
 public:
  Symbol(const char* name) noexcept;
  Symbol(const Symbol&) = delete;
  Symbol& operator=(const Symbol&) = delete;

 protected:
  void* address() const { return address_; }

 private:
  friend void bind(const std::string& path);
  const char* name_;
  const Symbol* next_;
  mutable void* address_ = nullptr;
};

template <class Signature>
class Function;

template <class Result, class... Arguments>
class Function<Result(Arguments...)> : Symbol {
 public:
  using Symbol::Symbol;

  // For destructors and callbacks: a call through it checks nothing and throws nothing.
  auto* unchecked() const { return reinterpret_cast<Result (*)(Arguments...)>(address()); }

  Result operator()(Arguments... arguments) const {
    if (!is_bound()) throw Error("torchmem is not bound to R torch's runtime.");
    if constexpr (std::is_void_v<Result>) {
      unchecked()(arguments...);
      check_error();
    } else {
      const Result result = unchecked()(arguments...);
      check_error();
      return result;
    }
  }
};

}  // namespace torchmem::lantern
