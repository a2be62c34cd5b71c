// Times the ConvLSTM from C++, for machines without R torch and for profiling.
//
//   torchmem_bench BATCH STEPS CHANNELS HEIGHT WIDTH HIDDEN,... KERNEL MODE [DEVICE [CONVOLUTION
//   [ISA]]]
//
// MODE is store, recompute or infer. For each line of input, a number of seconds, it runs steps
// for that long and prints their median time and the peak memory so far. `torchmem_bench peak`
// prints the GFLOP/s of the fastest kernel on data that stays in the first-level cache.
#include <ATen/Parallel.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <iostream>
#include <map>
#include <sstream>

#include "core/convlstm/cpu/parallel.h"
#include "core/convlstm/stack.h"
#include "core/kernels/cpu_kernels.h"
#include "core/memory/memory.h"

namespace {

using namespace torchmem;
using convlstm::Index;

class Workload {
 public:
  explicit Workload(const std::vector<std::string>& args)
      : device_(args.size() > 8 ? args[8] : "cpu"), trains_(args.at(7) != "infer") {
    const auto number = [&](int i) { return Index{std::stol(args.at(i))}; };
    x_ = at::rand({number(0), number(1), number(2), number(3), number(4)}, device_);
    Index inputs = number(2);
    const Index kernel = number(6);
    std::istringstream sizes(args[5]);
    for (std::string size; std::getline(sizes, size, ',');) {
      const Index hidden = std::stol(size);
      const double bound = 1 / std::sqrt(static_cast<double>((inputs + hidden) * kernel * kernel));
      const at::Tensor weight = parameter({4 * hidden, inputs + hidden, kernel, kernel}, bound);
      stack_.layers.push_back({{{weight, parameter({4 * hidden}, bound), {}}}, {}});
      inputs = hidden;
    }
    target_ = at::rand({number(0), inputs, number(3), number(4)}, device_);
    step_ = at::zeros_like(target_.sum());

    using convlstm::Convolution;
    using convlstm::Memory;
    const std::map<std::string, Convolution> convolutions{{"auto", Convolution::kAuto},
                                                          {"winograd", Convolution::kWinograd},
                                                          {"planar", Convolution::kPlanar},
                                                          {"aten", Convolution::kAten}};
    stack_.options = {args[7] == "store" ? Memory::kStore : Memory::kRecompute,
                      convolutions.at(args.size() > 9 ? args[9] : "auto"),
                      args.size() > 10 ? args[10] : "auto"};
  }

  at::Device device() const { return device_; }

  void step() {
    const c10::AutoGradMode mode(trains_);
    const at::Tensor loss = at::mse_loss(convlstm::run_stack(stack_, x_).states.back().h, target_);
    if (trains_) {
      std::vector<at::Tensor> gradients = torch::autograd::grad({loss}, weights_);
      for (at::Tensor& gradient : gradients) gradient = gradient.contiguous();
      const c10::NoGradGuard no_grad;
      const std::vector<at::Tensor> steps(weights_.size(), step_.add_(1));
      at::_fused_adam_(weights_, gradients, mean_, variance_, {}, steps, 1e-3, 0.9, 0.999, 0, 1e-8,
                       false, false);
    }
    loss.item();  // waits for the device
  }

 private:
  at::Tensor parameter(at::IntArrayRef sizes, double bound) {
    const at::Tensor weight = at::rand(sizes, device_).sub_(0.5).mul_(2 * bound);
    mean_.push_back(at::zeros_like(weight));
    variance_.push_back(at::zeros_like(weight));
    return weights_.emplace_back(weight.requires_grad_());
  }

  const at::Device device_;
  const bool trains_;
  convlstm::Stack stack_;
  at::Tensor x_, target_, step_;
  std::vector<at::Tensor> weights_, mean_, variance_;
};

double median_seconds(const std::function<void()>& run, double duration) {
  std::vector<double> times;
  const double end = memory::steady_seconds() + duration;
  do {
    const double start = memory::steady_seconds();
    run();
    times.push_back(memory::steady_seconds() - start);
  } while (memory::steady_seconds() < end);
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

double peak_gflops() {
  const kernels::CpuKernels& cpu = *kernels::supported_kernels()[0];
  constexpr Index kRows = 60, kVectors = 4, kDepth = 128, kRepeats = 1000;
  const int threads = at::get_num_threads();
  const auto multiply = [&](int /*thread*/) {
    // Zero strides: every operand is the same cache line.
    const at::Tensor data = at::zeros_like(at::rand({1 + kVectors, 16}));
    auto* in = data.data_ptr<float>();
    for (Index i = 0; i < kRepeats; ++i) {
      cpu.gemm({kRows, kVectors, kDepth, in, 0, 0, in, 0, 0, in + 16, 0, 16});
    }
  };
  const double seconds =
      median_seconds([&] { convlstm::cpu::run_on_threads(threads, multiply); }, 1);
  return 2e-9 * static_cast<double>(kRows * kVectors * cpu.lanes * kDepth * kRepeats * threads) /
         seconds;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.at(0) == "peak") {
    std::cout << peak_gflops() << '\n';
    return 0;
  }
  memory::Manager& manager = memory::manager();
  manager.manage({});
  Workload workload(args);
  workload.step();
  std::cout << "ready" << std::endl;
  for (double duration = 0; std::cin >> duration;) {
    const double seconds = median_seconds([&] { workload.step(); }, duration);
    std::cout << seconds << ' ' << manager.stats(workload.device()).peak << std::endl;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
