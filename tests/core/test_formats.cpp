#include <catch2/catch.hpp>

#include <cmath>
#include <cstring>
#include <numeric>

#include "core/convlstm/cpu/select.h"
#include "core/convlstm/cpu/worker.h"
#include "problem.h"

using namespace problem;
using torchmem::kernels::supported_kernels;

namespace {

// Whole vectors, or one value at a time.
constexpr Index kWidths[] = {64, 1};

std::vector<float> widen(const torchmem::kernels::Transfers& way, std::vector<std::uint16_t> bits,
                         Index width) {
  std::vector<float> values(bits.size());
  way.read_rows({bits.data(), values.data(), Index(bits.size()) / width, width, width}, false);
  return values;
}

std::vector<std::uint16_t> narrow(const torchmem::kernels::Transfers& way,
                                  std::vector<float> values, Index width) {
  std::vector<std::uint16_t> bits(values.size());
  way.write_rows({bits.data(), values.data(), Index(bits.size()) / width, width, width});
  return bits;
}

}  // namespace

TEST_CASE("every 16-bit value is read exactly, and written back to the nearest, ties to even") {
  std::vector<std::uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  for (const Type type : {Type::kFloat16, Type::kBFloat16}) {
    const std::uint16_t infinity = type == Type::kFloat16 ? 0x7c00 : 0x7f80;
    for (const auto* kernels : supported_kernels()) {
      for (const Index width : kWidths) {
        INFO(kernels->isa << ", type " << static_cast<int>(type) << ", width " << width);
        const auto& way = cpu::transfers(*kernels, type);
        const std::vector<float> values = widen(way, all, width);
        CHECK(values[infinity] == INFINITY);
        CHECK(std::isnan(values[infinity + 1]));
        CHECK(std::isnan(widen(way, narrow(way, values, width), width)[0xffff]));
        CHECK(narrow(way, std::vector<float>(64, -3.4e38F), width)[0] == 0x8000 + infinity);

        std::vector<float> ties(all.size()), above(all.size());
        for (int i = 0; i + 1 < infinity; ++i) {
          ties[i] = values[i] + (values[i + 1] - values[i]) / 2;
          above[i] = std::nextafter(ties[i], INFINITY);
        }
        const auto same = narrow(way, values, width);
        const auto even = narrow(way, ties, width);
        const auto next = narrow(way, above, width);
        int wrong = 0;
        for (int i = 0; i + 1 < infinity; ++i) {
          wrong += values[i] != from_bits(i, type) || values[0x8000 + i] != -values[i] ||
                   same[i] != i || same[0x8000 + i] != 0x8000 + i || even[i] != i + i % 2 ||
                   next[i] != i + 1;
        }
        CHECK(wrong == 0);
      }
    }
  }
}

TEST_CASE("both algorithms take 16-bit frames") {
  const Problem p({2, 10, 3, 5, {{5, 3}, {19, 3}}, {10, 4}}, {});
  const Arrays expected = run_reference(p);
  for (const auto* kernels : supported_kernels()) {
    for (const char* convolution : {"winograd", "planar"}) {
      for (const auto& [type, tolerance] :
           {std::pair(Type::kFloat16, 4e-3), {Type::kBFloat16, 3e-2}}) {
        const auto backend = cpu::select_backend(
            p.shape, options_named("auto", convolution, kernels->isa), {2, true, type});
        HeapHost host;
        const Plan plan = training_plan(p.shape, backend, Memory::kRecompute, 0);
        CHECK(relative_error(run_core(p, plan, host), expected) < tolerance);
      }
    }
  }
}
