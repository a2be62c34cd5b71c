#include "lantern/checkpoint.h"

#include <cstring>
#include <unordered_set>

#include "lantern/function.h"
#include "lantern/graph.h"

namespace torchmem::lantern {
namespace {

Tensors detach_input(void* /*context*/, const Tensors& inputs) { return {inputs.at(0).detach()}; }

Tensors hand_on(void* /*context*/, const Tensors& upstream) { return upstream; }

Tensor as_dense_floats(const Tensor& tensor) {
  const Tensor values = tensor.is_complex() ? tensor.detach().abs() : tensor.detach();
  return values.to(Type::kFloat32).reshape({-1}).contiguous();
}

// On the values' bits, so that the compiler vectorises it.
void add_row(const float* values, std::uint32_t sign, Fingerprint& sums) {
  constexpr std::uint32_t kExponent = 0x7f800000;
  for (std::size_t lane = 0; lane < sums.size(); ++lane) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, values + lane, sizeof bits);
    bits = (bits & kExponent) == kExponent ? 0 : bits ^ sign;
    float value = 0;
    std::memcpy(&value, &bits, sizeof value);
    sums[lane] += value;
  }
}

}  // namespace

Tensor stand_in(const Tensor& tensor) {
  if (!tensor.requires_grad()) return tensor.detach();
  return apply_function<detach_input, hand_on>({tensor}).at(0);
}

Tensor snapshot(const Tensor& tensor) {
  try {
    return tensor.lazy_clone();
  } catch (const Error&) {  // its memory is borrowed, or it is sparse
    return tensor.clone();
  }
}

bool has_changed(const Tensor& tensor, const Tensor& earlier) {
  return tensor.storage() != earlier.storage() && fingerprint(tensor) != fingerprint(earlier);
}

std::optional<std::vector<int>> ends_reached(const Tensor& result,
                                             const std::vector<const void*>& ends) {
  const void* const first = node_of(result.handle());
  if (first == nullptr) return {};
  const std::unordered_set<const void*> is_end(ends.begin(), ends.end());
  std::unordered_set<const void*> seen{first};
  for (std::vector<const void*> left{first}; !left.empty();) {
    const void* const node = left.back();
    left.pop_back();
    if (is_end.count(node) > 0) continue;
    const std::vector<const void*> next = next_nodes(node);
    if (next.empty()) return {};
    for (const void* each : next) {
      if (seen.insert(each).second) left.push_back(each);
    }
  }
  std::vector<int> places;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (seen.count(ends[i]) > 0) places.push_back(static_cast<int>(i));
  }
  return places;
}

Fingerprint fingerprint(const Tensor& tensor) {
  Fingerprint sums{};
  if (tensor.storage() == nullptr) return sums;
  const Tensor floats = as_dense_floats(tensor);
  const float* const values = floats.data();
  const auto count = static_cast<std::size_t>(floats.size(0));
  std::uint64_t random = 1;
  for (std::size_t first = 0; first < count; first += sums.size()) {
    random = random * 6364136223846793005U + 1442695040888963407U;  // Knuth's generator
    const auto sign = static_cast<std::uint32_t>(random >> 63U) << 31U;
    if (count - first >= sums.size()) {
      add_row(values + first, sign, sums);
    } else {
      std::array<float, Fingerprint().size()> last{};
      std::copy(values + first, values + count, last.begin());
      add_row(last.data(), sign, sums);
    }
  }
  return sums;
}

}  // namespace torchmem::lantern
