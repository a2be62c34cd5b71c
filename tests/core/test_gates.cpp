#include <catch2/catch.hpp>

#include <algorithm>
#include <cmath>
#include <string>

#include "core/kernels/cpu_kernels.h"

using namespace torchmem::kernels;

namespace {

struct Activations {
  float sigmoid, tanh;
};

Activations activate(const CpuKernels& kernels, float x) {
  float z[] = {x, x, x, x};
  float h = 0, c = 0, tape[5];
  kernels.gates({}).row_forward({}, {1, z, nullptr, nullptr, nullptr, &h, &c, tape});
  return {tape[0], tape[3]};
}

}  // namespace

TEST_CASE("the activations have a small relative error, saturate exactly, and pass NaN on") {
  for (const CpuKernels* kernels : supported_kernels()) {
    INFO(kernels->isa);
    double worst = 0;
    for (float size = 1e-20F; size < 10; size *= 1.003F) {
      for (const double x : {size, -size}) {
        const Activations found = activate(*kernels, static_cast<float>(x));
        worst = std::max({worst, std::abs(found.sigmoid * (1 + std::exp(-x)) - 1),
                          std::abs(found.tanh / std::tanh(x) - 1)});
      }
    }
    CHECK(worst < 1.5e-6);
    for (const float large : {30.0F, 1e30F, INFINITY}) {
      CHECK(activate(*kernels, large).sigmoid == 1);
      CHECK(activate(*kernels, -large).sigmoid < 1e-12);
      CHECK(activate(*kernels, large).tanh == 1);
      CHECK(activate(*kernels, -large).tanh == -1);
    }
    CHECK(std::isnan(activate(*kernels, NAN).sigmoid));
    CHECK(std::isnan(activate(*kernels, NAN).tanh));
  }
}
