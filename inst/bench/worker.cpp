// torchmem from C++, for machines without R torch and for profiling: see protocol.R. Its optional
// arguments are a device, a convolution (auto, winograd, planar or aten), an instruction set, a
// path on a GPU (auto, fused or cudnn) and a precision there (float32, tf32, float16 or bfloat16).
// On a GPU, the peak of allocated bytes follows each time.
#include <ATen/autocast_mode.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <iostream>
#include <sstream>

#include "libtorch/convlstm/stack.h"
#include "libtorch/memory/memory.h"

namespace {

using namespace torchmem;
using convlstm::Index;

class Workload {
 public:
  Workload(const std::vector<std::string>& args, const std::vector<std::string>& options)
      : device_(options[0]),
        trains_(args.at(7) != "infer"),
        autocasts_(options[4] == "float16" || options[4] == "bfloat16") {
    at::globalContext().setAllowTF32CuDNN(options[4] == "tf32");
    at::autocast::set_autocast_dtype(at::kCUDA,
                                     options[4] == "bfloat16" ? at::kBFloat16 : at::kHalf);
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

    stack_.options =
        convlstm::options_named(trains_ ? args[7] : "auto", options[1], options[2], options[3]);
  }

  void step() {
    const c10::AutoGradMode mode(trains_);
    at::autocast::set_autocast_enabled(at::kCUDA, autocasts_);
    const at::Tensor loss = at::mse_loss(convlstm::run_stack(stack_, x_).states.back().h, target_);
    at::autocast::set_autocast_enabled(at::kCUDA, false);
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
  const bool trains_, autocasts_;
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

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> options{"cpu", "auto", "auto", "auto", "tf32"};
  std::copy_n(argv + 1, std::min(argc - 1, 5), options.begin());
  memory::manager().set_managing(true);
  const at::Device device(options[0]);
  std::cout << "ready" << std::endl;

  std::vector<std::string> current;
  std::optional<Workload> workload;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream text(line);
    std::vector<std::string> words(8);
    double duration = 0;
    for (std::string& word : words) text >> word;
    text >> duration;
    if (words != current) workload.emplace(current = words, options);
    std::cout << median_seconds([&] { workload->step(); }, duration);
    if (!device.is_cpu()) std::cout << ' ' << memory::manager().stats(memory::pool_of(device)).peak;
    std::cout << std::endl;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
