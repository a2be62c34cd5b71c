// torchmem from C++, for machines without R torch and for profiling: see protocol.R. Its optional
// arguments are a device, a convolution (auto, winograd, planar or aten), an instruction set, a
// path on a GPU (auto, fused or cudnn) and a precision there (float32, tf32, float16 or bfloat16).
// On a GPU, the peak of allocated bytes follows each time, and the trials' verdicts end the errors'
// stream. A request without seconds gets the number of operations in a step.
#include <ATen/autocast_mode.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <cstdlib>
#include <iostream>
#include <sstream>

#include "core/convlstm/cpu/select.h"
#include "core/convlstm/cpu/winograd/choice.h"
#include "core/convlstm/cuda/choice.h"
#include "libtorch/convlstm/stack.h"
#include "libtorch/memory/memory.h"

namespace {

using namespace torchmem;
using convlstm::Index;
using convlstm::LayerShape;

// Those in a word such as 24x24 or 64,1.
std::vector<Index> numbers(const std::string& word, char separator) {
  std::vector<Index> found;
  std::istringstream text(word);
  for (std::string number; std::getline(text, number, separator);)
    found.push_back(std::stol(number));
  return found;
}

struct Request {
  explicit Request(const std::vector<std::string>& words)
      : shape{std::stol(words[0]), std::stol(words[1]), std::stol(words[2]), 0, {}},
        hidden(numbers(words[4].substr(words[4].find(':') + 1), ',')),
        mode(words[6]) {
    if (words[4].rfind("gru:", 0) == 0) shape.cell = convlstm::cell_named("gru", "tanh", "sigmoid");
    const std::size_t mark = words[5].find('d');
    const std::vector<Index> kernel = numbers(words[5].substr(0, mark), 'x');
    const Index dilation = mark == std::string::npos ? 1 : std::stol(words[5].substr(mark + 1));
    for (const Index size : numbers(words[3], 'x')) {
      shape.axes.push_back({size, kernel[shape.axes.size() % kernel.size()], dilation});
    }
  }

  LayerShape shape;  // of the first layer, without its hidden size
  std::vector<Index> hidden;
  std::string mode;
};

// The multiplications and additions in the matrix products that the CPU's kernels run for a step.
double operations(const Request& request, const std::string& isa) {
  const convlstm::Options options = convlstm::options_named("auto", "auto", isa);
  double total = 0;
  LayerShape shape = request.shape;
  for (std::size_t layer = 0; layer < request.hidden.size(); ++layer) {
    shape.hidden = request.hidden[layer];
    Index for_each_weight = shape.pixels() * shape.taps();
    if (convlstm::cpu::select_backend(shape, options, {})->name() == std::string("winograd")) {
      const auto t =
          convlstm::cpu::winograd::choose_tiling(shape, convlstm::cpu::find_kernels(isa));
      for_each_weight = t.tiles * t.points * t.pieces;
    }
    // The zero state is not convolved, and the model's input needs no gradient.
    const Index of_x = shape.inputs * shape.steps;
    const Index of_h = shape.hidden * (shape.steps - 1);
    const Index channels =
        request.mode == "infer" ? of_x + of_h : (layer > 0 ? 3 : 2) * of_x + 3 * of_h;
    total += 2.0 * static_cast<double>(shape.batch * for_each_weight * shape.traits().gates *
                                       shape.hidden * channels);
    shape.inputs = shape.hidden;
  }
  return total;
}

class Workload {
 public:
  Workload(const Request& request, const std::vector<std::string>& options)
      : device_(options[0]),
        trains_(request.mode != "infer"),
        autocasts_(options[4] == "float16" || options[4] == "bfloat16") {
    at::globalContext().setAllowTF32CuDNN(options[4] == "tf32");
    at::autocast::set_autocast_dtype(at::kCUDA,
                                     options[4] == "bfloat16" ? at::kBFloat16 : at::kHalf);
    LayerShape shape = request.shape;
    x_ = at::rand(shape.with_grid({shape.batch, shape.steps, shape.inputs}), device_);
    for (const Index hidden : request.hidden) {
      shape.hidden = hidden;
      const Index channels = shape.inputs + hidden;
      const double bound = 1 / std::sqrt(static_cast<double>(channels * shape.taps()));
      const at::Tensor weight =
          parameter(shape.with_kernel({shape.traits().gates * hidden, channels}), bound);
      stack_.layers.push_back({{{weight, parameter({4 * hidden}, bound), {}}},
                               std::vector<Index>(shape.axes.size(), shape.axes[0].dilation),
                               {},
                               shape.cell});
      shape.inputs = hidden;
    }
    target_ = at::rand(shape.with_grid({shape.batch, shape.hidden}), device_);
    step_ = at::zeros_like(target_.sum());

    stack_.options = convlstm::options_named(trains_ ? request.mode : "auto", options[1],
                                             options[2], options[3]);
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
    std::vector<std::string> words(7);
    for (std::string& word : words) text >> word;
    double duration = 0;
    if (!(text >> duration)) {
      std::cout << operations(Request(words), options[2]) << std::endl;
      continue;
    }
    if (words != current) workload.emplace(Request(current = words), options);
    std::cout << median_seconds([&] { workload->step(); }, duration);
    if (!device.is_cpu()) std::cout << ' ' << memory::manager().reset_peak(memory::pool_of(device));
    std::cout << std::endl;
  }
  for (const auto& choice : convlstm::cuda::choices())
    std::cerr << choice.layer << ": " << choice.reason << '\n';
  // A card's autograd thread may still be freeing tensors, so the allocator must not be destroyed.
  std::_Exit(0);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
