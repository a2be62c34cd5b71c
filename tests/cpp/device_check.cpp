// Checks the core on a real device, with no test framework:
//
//   torchmem_cuda_check DEVICE [CASES [PARTS [PATH]]]
//
// The parts are "all", or any of the dtypes, "tf32", "memory" and "training", between commas.
// "spilling" runs alone. "card" only names the card and NVRTC. A path is "auto", "fused" or
// "cudnn".
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>

#include <filesystem>
#include <iostream>

#include "cases.h"
#include "core/convlstm/cuda/choice.h"
#include "core/fit/trainer.h"
#include "libtorch/fit/adapter.h"
#include "libtorch/memory/memory.h"
#include "libtorch/memory/spill/pager.h"
#include "paged_model.h"

namespace {

using namespace torchmem;
using memory::kMiB;

int passed = 0;
int failed = 0;
int fused = 0;  // layers that ran on the fused kernels
convlstm::Options options;

void expect(bool holds, const std::string& what) {
  ++(holds ? passed : failed);
  if (!holds) std::cout << "FAILED: " << what << '\n';
}

// Returns the largest error.
double check_values(at::Device device, int cases, at::ScalarType dtype, double tolerance) {
  double worst = 0;
  std::mt19937 random(1);
  for (int i = 0; i < cases; ++i) {
    // Coarser arithmetic moves values across the corners of ReLU and the hard sigmoids.
    cases::Case c = i % 2 == 0 ? cases::random_plain_case(random)
                               : cases::random_cell_case(random, tolerance <= 1e-4);
    if (i % 3 == 0) c.hidden[0] = 8;  // for the vector loads
    for (const auto mode : {convlstm::Memory::kStore, convlstm::Memory::kRecompute}) {
      options.memory = mode;
      std::vector<std::string> ran;
      const double error =
          cases::core_error(c, at::device(device).dtype(dtype), options, nullptr, &ran);
      fused += static_cast<int>(std::count(ran.begin(), ran.end(), "fused"));
      expect(error < tolerance, c10::str(dtype, " error ", error, ": ", c.describe()));
      worst = std::max(worst, error);
    }
  }
  return worst;
}

void check_memory(at::Device device) {
  memory::Manager& manager = memory::manager();
  std::vector<at::Tensor> garbage;
  memory::Pool& pool = memory::pool_of(device);
  manager.connect({[&](memory::Collection) { garbage.clear(); }, {}});
  manager.set_managing(true);
  pool.release();
  const memory::Stats start = manager.stats(pool);
  const memory::Bytes limit = start.reserved + 100 * kMiB;
  pool.set_limit(limit);
  const auto allocate = [&](memory::Bytes size) {
    return at::empty({size}, at::device(device).dtype(at::kByte));
  };

  for (int i = 0; i < 20; ++i) garbage.push_back(allocate(32 * kMiB));
  expect(manager.stats(pool).reserved <= limit, "garbage is collected at the limit");
  try {
    allocate(200 * kMiB);
  } catch (const c10::OutOfMemoryError& error) {
    std::cout << "As expected: " << error.what_without_backtrace() << '\n';
  }
  expect(manager.stats(pool).failures == start.failures + 1, "a request past the limit fails");
  pool.release();
  expect(manager.stats(pool).reserved <= start.reserved, "the cache is released");
  manager.set_managing(false);
  manager.connect({});
}

void check_training(at::Device device) {
  cases::Case c{8, 3, 1, {8, 1}};
  const cases::Problem problem = cases::make_problem(c, at::device(device));
  const auto on_device = at::device(device);
  fit::Network<at::Tensor> network{device.str(), problem.stack};
  network.stack.options = options;
  network.rollout.carries = true;
  network.rollout.gain = at::ones({1, 1, 1}, on_device);
  network.rollout.offset = at::zeros({1, 1, 1}, on_device);
  const auto borrow = [](const at::Tensor& values) {
    return fit::Array{values.data_ptr<double>(), values.sizes().vec(), values.strides().vec()};
  };
  // Both leads are half of the last frame.
  const at::Tensor x = at::rand({8, 3, 1, 6, 7}, at::kDouble);
  const at::Tensor y = x.narrow(1, 2, 1).mul(0.5).expand({-1, 2, -1, -1, -1});
  const at::Tensor median = at::ones({1}, at::kDouble).mul(0.5);
  fit::TensorTrainer<at::Tensor> trainer(network, {{borrow(x), {0}, {1}}, {}},
                                         {{borrow(y), {0}, {1}}, {}, borrow(median)}, {});
  const auto epoch = [&] {
    const double loss = trainer.differentiate({{0, 1, 2, 3, 4, 5, 6, 7}, 3, {}}, 8, [] {});
    trainer.update(0.02, 1);
    return loss;
  };
  const double first = epoch();
  for (int i = 0; i < 40; ++i) epoch();
  expect(epoch() < first / 2, "the trainer learns");
}

// Trains in about a quarter of the room that the model needs, with and without accumulation. The
// share of the time spent waiting is what that takes beyond the same steps with ample memory.
std::string check_spilling(at::Device device, int width) {
  memory::Manager& manager = memory::manager();
  memory::Pool& pool = memory::pool_of(device);
  std::string figures;
  for (const int accumulation : {1, 4}) {
    const auto train = [&](double& seconds) {
      PagedModel model({12, width, accumulation}, device, 1);
      const auto finish = [&] { return at::ones({1}, device).item<float>(); };
      for (int step = 0; step < 3; ++step) model.step(width / 2);
      finish();
      const double start = memory::steady_seconds();
      for (int step = 0; step < 2; ++step) model.step(width / 2 - 16 * step);
      finish();
      seconds = memory::steady_seconds() - start;
      return model.flat_weights();
    };
    double ample = 0;
    double spilling = 0;
    const at::Tensor expected = train(ample);
    manager.set_managing(true);
    memory::Pager::instance().start(std::make_shared<memory::SpillFile>(
        std::filesystem::temp_directory_path().string(), memory::kUnknown));
    pool.release();
    pool.set_limit(pool.usage().reserved + memory::Bytes{16} * 4 * width * width);
    const at::Tensor found = train(spilling);
    manager.set_managing(false);
    expect(memory::Pager::instance().stop() == 0, "spilling ends");
    expect(found.equal(expected), "spilling changes no bit");
    figures += c10::str("; accumulating ", accumulation, ", spilling waits for ",
                        std::lround(100 * (1 - ample / spilling)), "% of the time");
  }
  return figures;
}

}  // namespace

int main(int argc, char** argv) try {
  const at::Device device(memory::pool_of(at::Device(argc > 1 ? argv[1] : "cuda")).traits.name);
  options = convlstm::options_named("auto", "auto", "auto", argc > 4 ? argv[4] : "auto");
  const std::string wanted = argc > 3 ? argv[3] : "all";
  if (wanted == "card") {
    std::cout << cuda::Device::at(device.index()).name() << ", NVRTC " << cuda::nvrtc_version()
              << '\n';
    return 0;
  }
  const auto is_wanted = [&](const std::string& part) {
    return wanted == "all" || ("," + wanted + ",").find("," + part + ",") != std::string::npos;
  };
  const std::tuple<const char*, at::ScalarType, double> tolerances[] = {
      {"float32", at::kFloat, 1e-4},
      {"tf32", at::kFloat, 2e-2},
      {"float64", at::kDouble, 1e-10},
      {"float16", at::kHalf, 2e-2},
      {"bfloat16", at::kBFloat16, 2e-1}};
  std::string errors;
  for (const auto& [name, dtype, tolerance] : tolerances) {
    if (!is_wanted(name)) continue;
    at::globalContext().setAllowTF32CuDNN(std::string(name) == "tf32");
    const double worst = check_values(device, argc > 2 ? std::stoi(argv[2]) : 30, dtype, tolerance);
    errors += c10::str("; ", name, " is off by ", worst, " of ", tolerance, " allowed");
  }
  if (is_wanted("memory")) check_memory(device);
  if (is_wanted("training")) check_training(device);
  // Its cases are the width of its layers.
  if (wanted == "spilling") errors += check_spilling(device, std::stoi(argv[2]));
  for (const auto& choice : convlstm::cuda::choices())
    std::cout << choice.layer << ": " << choice.reason << '\n';
  for (const auto& [topic, text] : convlstm::cuda::take_notices()) expect(false, text);
  std::cout << passed << " checks hold, " << failed << " do not; " << fused << " layers were fused"
            << errors << std::endl;
  // A card's autograd thread may still be freeing tensors, so the allocator must not be destroyed.
  std::_Exit(failed == 0 && passed > 0 ? 0 : 1);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
