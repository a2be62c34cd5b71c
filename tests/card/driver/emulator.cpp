#include "emulator.h"

#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <stdexcept>

#include "core/kernels/cuda/values.h"
#include "fiber.h"

namespace card {
namespace {

using namespace torchmem::kernels::gpu;

constexpr Word kPoison = 0xffffffff;  // NaN in every format

enum class State : std::uint8_t { kReady, kAtBarrier, kAtMultiply, kDone };

struct Copy {
  Word* shared;
  const void* global;  // or null for zeros
  int words;
};

struct Thread {
  Fiber fiber;
  State state = State::kDone;
  int barriers = 0;
  std::vector<Copy> copies;
  std::vector<std::pair<const Word*, int>> loads;  // for watch_banks()
  // What it has brought to warp_multiply().
  int format = 0;
  Words<4> a{};
  Words<2> b{};
  float* sums = nullptr;
};

// One launch runs at a time.
struct Machine {
  std::mutex mutex;
  std::minstd_rand random;
  int dropped_barrier = -1;
  Banks* banks = nullptr;
  Launch launch{};
  const std::function<void()>* body = nullptr;
  std::vector<Thread> threads = std::vector<Thread>(1024);
  std::vector<Words<4>> shared;
  int block = 0;
  int thread = 0;
  const char* fault = nullptr;
};

Machine& machine = *new Machine;

Thread& self() { return machine.threads[machine.thread]; }

void wait_at(State state) {
  self().state = state;
  self().fiber.yield();
}

std::vector<int> shuffled(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), machine.random);
  return order;
}

// The fragments are as the PTX manual gives them for mma.m16n8k8 and m16n8k16.
void multiply(Thread* lanes) {
  const int format = lanes[0].format;
  if (machine.launch.capability < (format == kFloat16 ? 75 : 80)) {
    machine.fault = "this card's tensor cores lack that format";
  }
  const int pack = format == kFloat32 ? 1 : 2;
  const auto value = [&](Word word, int part) {
    constexpr Word kTf32Bits = 0xffffe000;
    return pack == 1 ? as_float(word & kTf32Bits) : decode(format, word >> 16 * part & 0xffff);
  };
  float a[16][16];
  float b[16][8];
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int part = 0; part < pack; ++part) {
      const int group = lane / 4;
      const int k = lane % 4 * pack + part;
      for (int i = 0; i < 4; ++i) {
        a[group + i % 2 * 8][k + i / 2 * 4 * pack] = value(lanes[lane].a.word[i], part);
      }
      for (int i = 0; i < 2; ++i) b[k + i * 4 * pack][group] = value(lanes[lane].b.word[i], part);
    }
  }
  for (int row = 0; row < 16; ++row) {
    float sums[8] = {};
    for (int k = 0; k < 8 * pack; ++k) {
      for (int column = 0; column < 8; ++column) sums[column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      lanes[row % 8 * 4 + column / 2].sums[row / 8 * 2 + column % 2] += sums[column];
    }
  }
}

// Shared memory has 32 banks of one word, and serves as many lanes at once as ask for 32 words.
// Lanes conflict if they then want different words of one bank.
void count_conflicts(Thread* lanes) {
  for (std::size_t load = 0; load < lanes[0].loads.size(); ++load) {
    const int words = lanes[0].loads[load].second;
    const Word* wanted[kWarp];
    for (int lane = 0; lane < kWarp; ++lane) {
      if (lane * words % kWarp == 0) std::fill_n(wanted, kWarp, nullptr);
      const Word* word = lanes[lane].loads.at(load).first;
      const Word*& earlier = wanted[(word - shared_memory()) % kWarp];
      machine.banks->conflicts += earlier != nullptr && earlier != word ? 1 : 0;
      earlier = word;
    }
    ++machine.banks->loads;
  }
  for (int lane = 0; lane < kWarp; ++lane) lanes[lane].loads.clear();
}

// Until each of its lanes is at a barrier, or done.
void run_warp(int warp, const std::vector<int>& order) {
  Thread* const lanes = &machine.threads[warp * kWarp];
  for (;;) {
    int multiplying = 0;
    for (const int lane : order) {
      machine.thread = warp * kWarp + lane;
      if (self().state == State::kReady) self().fiber.resume();
      multiplying += self().state == State::kAtMultiply ? 1 : 0;
    }
    if (multiplying == 0) return count_conflicts(lanes);
    if (multiplying == kWarp) {
      multiply(lanes);
    } else {
      machine.fault = "only part of a warp multiplies";
    }
    for (int lane = 0; lane < kWarp; ++lane) {
      if (lanes[lane].state == State::kAtMultiply) lanes[lane].state = State::kReady;
    }
  }
}

// A fault does not stop it, so that every fiber ends where the next block can start it.
void run_block(const std::vector<int>& lanes) {
  const int count = machine.launch.threads;
  std::fill(machine.shared.begin(), machine.shared.end(),
            Words<4>{{kPoison, kPoison, kPoison, kPoison}});
  for (int i = 0; i < count; ++i) {
    Thread& thread = machine.threads[i];
    thread.state = State::kReady;
    thread.barriers = 0;
    thread.fiber.start([] {
      (*machine.body)();
      if (!self().copies.empty()) machine.fault = "a copy was never finished";
      self().copies.clear();
      self().state = State::kDone;
    });
  }
  for (int waiting = count; waiting > 0;) {
    for (const int warp : shuffled(count / kWarp)) run_warp(warp, lanes);
    waiting = 0;
    for (int i = 0; i < count; ++i) {
      if (machine.threads[i].state != State::kAtBarrier) continue;
      machine.threads[i].state = State::kReady;
      ++waiting;
    }
    if (waiting != 0 && waiting != count) machine.fault = "only part of a block reaches a barrier";
  }
}

}  // namespace

void emulate(const Launch& launch, const std::function<void()>& thread) {
  const std::lock_guard<std::mutex> lock(machine.mutex);
  machine.launch = launch;
  machine.body = &thread;
  machine.fault = nullptr;
  // Afresh, so that AddressSanitizer guards its very end.
  machine.shared = std::vector<Words<4>>((launch.shared_bytes + 15) / 16);
  const std::vector<int> lanes = shuffled(kWarp);
  for (const int block : shuffled(launch.blocks)) {
    machine.block = block;
    run_block(lanes);
    if (machine.fault != nullptr) throw std::runtime_error(machine.fault);
  }
}

void drop_barrier(int number) { machine.dropped_barrier = number; }

Banks watch_banks_in(const std::function<void()>& work) {
  Banks banks;
  machine.banks = &banks;
  const std::unique_ptr<Machine, void (*)(Machine*)> stop(&machine,
                                                          [](Machine* m) { m->banks = nullptr; });
  work();
  return banks;
}

}  // namespace card

namespace torchmem::kernels::gpu {

using card::machine;
using card::self;

int thread_index() { return machine.thread; }
int block_index() { return machine.block; }
int block_count() { return machine.launch.blocks; }
Word* shared_memory() { return reinterpret_cast<Word*>(machine.shared.data()); }

void watch_banks(const Word* shared, int words) {
  if (machine.banks != nullptr && machine.block == 0) self().loads.emplace_back(shared, words);
}

void barrier() {
  if (self().barriers++ != machine.dropped_barrier) card::wait_at(card::State::kAtBarrier);
}

void start_copy(Word* shared, const Word* global, int words, bool exists) {
  if (machine.launch.capability < 80 && (words != 4 || !exists)) {
    machine.fault = "this card has no asynchronous copies";
  }
  const auto bits =
      reinterpret_cast<std::uintptr_t>(shared) | reinterpret_cast<std::uintptr_t>(global);
  if (bits % (words * sizeof(Word)) != 0) machine.fault = "misaligned address";
  std::fill_n(shared, words, card::kPoison);
  self().copies.push_back({shared, exists ? global : nullptr, words});
}

void finish_copies() {
  for (const auto& [shared, global, words] : self().copies) {
    std::fill_n(shared, words, 0);
    if (global != nullptr) std::memcpy(shared, global, words * sizeof(Word));
  }
  self().copies.clear();
}

void warp_multiply(int format, const Words<4>& a, const Words<2>& b, float* sums) {
  card::Thread& thread = self();
  thread.format = format;
  thread.a = a;
  thread.b = b;
  thread.sums = sums;
  card::wait_at(card::State::kAtMultiply);
}

[[gnu::target("f16c")]] float from_float16(unsigned short bits) { return _cvtsh_ss(bits); }
[[gnu::target("f16c")]] unsigned short to_float16(float value) { return _cvtss_sh(value, 0); }

// Ties go away from zero.
Word to_tf32(float value) {
  return std::isfinite(value) ? (as_word(value) + 0x1000) & 0xffffe000 : as_word(value);
}

float fast_sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
// As coarse as the PTX manual allows.
float fast_tanh(float x) { return as_float(to_tf32(std::tanh(x))); }

}  // namespace torchmem::kernels::gpu
