// Prints the machine's float32 multiply-add peak in GFLOP/s: torchmem_peak [THREADS [INSTRUCTION
// SET]]
#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "core/threads.h"

namespace {

constexpr int kChains = 12;  // enough to hide the latency, few enough for 16 registers
constexpr long kRepeats = 20'000'000;

// Returns the number of operations done.
template <int kLanes>
[[gnu::always_inline]] inline double multiply_add() {
  using Vec [[gnu::vector_size(4 * kLanes)]] = float;
  const volatile float unknown = 0.5F;
  const Vec factor = Vec{} + unknown;
  Vec sums[kChains];
  for (Vec& sum : sums) sum = Vec{} + unknown;
  for (long i = 0; i < kRepeats; ++i) {
#pragma GCC unroll 16
    for (Vec& sum : sums) sum = sum * factor + factor;
  }
  Vec total{};
#pragma GCC unroll 16
  for (const Vec& sum : sums) total += sum;
  [[maybe_unused]] const volatile Vec result = total;
  return 2.0 * kLanes * kChains * kRepeats;
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] double with_avx512() { return multiply_add<16>(); }
[[gnu::target("avx2,fma")]] double with_avx2() { return multiply_add<8>(); }
#endif

double with_widest([[maybe_unused]] const std::string& isa) {
#if defined(__x86_64__)
  if (isa != "avx2" && __builtin_cpu_supports("avx512f")) return with_avx512();
  if (__builtin_cpu_supports("fma")) return with_avx2();
#endif
  return multiply_add<4>();
}

}  // namespace

int main(int argc, char** argv) {
  const int threads =
      argc > 1 ? std::stoi(argv[1]) : static_cast<int>(std::thread::hardware_concurrency());
  const std::string isa = argc > 2 ? argv[2] : "auto";
  double best = 0;
  for (int round = 0; round < 20; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<double> done(threads);
    torchmem::run_on_threads(threads, [&](int i) { done[i] = with_widest(isa); });
    const double operations = std::accumulate(done.begin(), done.end(), 0.0);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, operations / time.count());
  }
  std::cout << best / 1e9 << '\n';
}
