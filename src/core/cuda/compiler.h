// Compiles one specialisation of a kernel of core/kernels/cuda. This needs NVRTC, but no card.
#pragma once

#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

namespace torchmem::cuda {

// The headers that NVRTC may include. The build writes their text into a source file.
struct Header {
  const char* name;
  const char* text;
};
const std::vector<Header>& kernel_headers();

// A kernel that calls `function(spec, arguments)` in every thread.
struct KernelSource {
  std::string header;  // within core/kernels/cuda
  std::string function, spec_type, argument_type;
  std::vector<int> spec;
  int threads;
  int shared_bytes;
  // The blocks whose registers must fit in a processor together. With zero the assembler chooses,
  // and may spill a few registers to gain a block.
  int resident_blocks = 0;

  std::string name() const { return "torchmem_" + function; }
  std::string text() const;
};

template <class Spec>
std::vector<int> numbers_of(const Spec& spec) {
  static_assert(std::has_unique_object_representations_v<Spec> && alignof(Spec) == alignof(int));
  std::vector<int> numbers(sizeof(Spec) / sizeof(int));
  std::memcpy(numbers.data(), &spec, sizeof(Spec));
  return numbers;
}

// As in "12.8". Like the functions below, it throws a Failure.
std::string nvrtc_version();

// The newest architecture that NVRTC knows and a card of this compute capability runs, such as 86.
int target_for(int capability);

struct Binary {
  std::string image;  // machine code, or PTX for a card that is newer than NVRTC
  std::string log;    // with the assembler's account of registers and spills
};

Binary compile(const KernelSource& source, int capability);

}  // namespace torchmem::cuda
