#include "kernels.h"

#include <map>
#include <memory>
#include <sstream>
#include <stdexcept>

#include "../card.h"
#include "core/kernels/cuda/copy.h"
#include "core/kernels/cuda/gate_threads.h"
#include "core/kernels/cuda/gradients.h"
#include "faults.h"

namespace card {
namespace {

using namespace torchmem::kernels::gpu;

// Swaps each address in a kernel's arguments for one that the host can use.
struct Reach {
  int device;

  template <class T>
  void operator()(T*& address) const {
    address = static_cast<T*>(behind(address, device));
  }
  template <class... T>
  void all(T&... fields) const {
    ((*this)(fields), ...);
  }
  void operator()(Frames& a) const { all(a.data); }
  void operator()(Sums& a) const { all(a.weight, a.bias, a.peephole); }
  void operator()(CopyArguments& a) const { all(a.to, a.from, a.mask); }
  void operator()(PackArguments& a) const { all(a.weight, a.packed); }
  void operator()(ForwardArguments& a) const {
    all(a.weight, a.bias, a.peephole, a.x, a.h_before, a.c, a.h, a.tape);
  }
  void operator()(BackwardArguments& a) const {
    all(a.weight, a.peephole, a.dz_after, a.dh, a.dy, a.tape, a.dc, a.dz, a.h_before, a.mask);
  }
  void operator()(InputGradientArguments& a) const { all(a.weight, a.dz, a.dx); }
  void operator()(GradientArguments& a) const { all(a.sums, a.dz, a.x, a.tape, a.h_first, a.y); }
  void operator()(TotalArguments& a) const { all(a.splits, a.totals); }
  template <class Scalar, class State, int kWidth>
  void operator()(ForwardThread<Scalar, State, kWidth>& a) const {
    all(a.zx, a.zh, a.bias, a.peephole, a.c, a.h, a.tape);
  }
  template <class Scalar, class State, int kWidth>
  void operator()(BackwardThread<Scalar, State, kWidth>& a) const {
    all(a.tape, a.peephole, a.h_before, a.dy, a.dh, a.dc, a.dz);
  }
};

// The faults of faults.h that change what a kernel computes. Returns memory that `arguments` now
// refer to.
template <class Spec, class Arguments>
std::shared_ptr<void> plant_faults(const std::string& source, Spec& spec, Arguments& arguments) {
  if constexpr (!std::is_same_v<Spec, Plain>) {
    if (has_fault("halo", source)) spec.window.x.circular ^= 1;
  }
  if constexpr (std::is_same_v<Arguments, PackArguments>) {
    if (has_fault("tap", source)) {
      const std::size_t width = spec.precision.format == kFloat32 ? 4 : 2;
      const std::size_t filter = width * spec.window.taps();
      const auto* given = static_cast<const char*>(arguments.weight);
      const auto weight = std::make_shared<std::string>(
          given, filter * torchmem::kernels::kColumns * spec.hidden * (spec.inputs + spec.hidden));
      for (std::size_t end = filter; end <= weight->size(); end += filter) {
        std::fill_n(&(*weight)[end - width], width, 0);
      }
      arguments.weight = weight->data();
      return weight;
    }
  }
  return nullptr;
}

using Specialiser = std::function<Kernel(const std::string& source, const std::vector<int>& spec)>;

template <class Spec, class Arguments>
Specialiser specialiser(void (*function)(const Spec&, const Arguments&)) {
  return [function](const std::string& source, const std::vector<int>& numbers) -> Kernel {
    Spec compiled{};
    if (numbers.size() * sizeof(int) != sizeof(Spec)) throw std::runtime_error("a spec is amiss");
    std::memcpy(&compiled, numbers.data(), sizeof(Spec));
    const auto bind = [=](const void* given, int device) -> std::function<void()> {
      Arguments arguments;
      std::memcpy(&arguments, given, sizeof(arguments));
      Reach{device}(arguments);
      Spec spec = compiled;
      const std::shared_ptr<void> planted = plant_faults(source, spec, arguments);
      return [function, spec, arguments, planted] { function(spec, arguments); };
    };
    return {sizeof(Arguments), bind};
  };
}

#define KERNEL(function, Spec, ...) \
  {#function "(const " #__VA_ARGS__, specialiser<Spec, __VA_ARGS__>(function)}
#define GATES(...)                                      \
  KERNEL(run_gates, Plain, ForwardThread<__VA_ARGS__>), \
      KERNEL(run_gates, Plain, BackwardThread<__VA_ARGS__>)

const std::map<std::string, Specialiser> kKernels{
    KERNEL(pack_weight, Product, PackArguments),
    KERNEL(step_forward, Product, ForwardArguments),
    KERNEL(step_backward, Product, BackwardArguments),
    KERNEL(input_gradient, Product, InputGradientArguments),
    KERNEL(weight_gradient, Correlation, GradientArguments),
    KERNEL(peephole_gradients, Correlation, GradientArguments),
    KERNEL(add_splits, Plain, TotalArguments),
    KERNEL(copy_frames, Plain, CopyArguments),
    GATES(Half, float, 1),
    GATES(Half, float, 4),
    GATES(BFloat16, float, 1),
    GATES(BFloat16, float, 4),
    GATES(float, float, 1),
    GATES(float, float, 4),
    GATES(double, double, 1),
    GATES(double, double, 2)};

std::string between(const std::string& text, const std::string& open, const std::string& close) {
  const std::size_t first = text.find(open) + open.size();
  return text.substr(first, text.find(close, first) - first);
}

}  // namespace

Kernel find_kernel(const std::string& source) {
  const auto found = kKernels.find(between(source, "torchmem_", " arguments)"));
  if (found == kKernels.end()) throw std::runtime_error("there is no such kernel");
  std::istringstream list(between(source, "spec{", "}"));
  std::vector<int> numbers;
  for (int number = 0; list >> number; list.ignore()) numbers.push_back(number);
  return found->second(source, numbers);
}

}  // namespace card
