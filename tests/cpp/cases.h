// Seeded stacks of layers on tensors, and the means to compare them with the float64 reference of
// tests/core. It needs no test framework, so that the GPU check can use it too.
#pragma once

#include <functional>
#include <random>
#include <string>

#include "libtorch/convlstm/stack.h"

namespace cases {

using torchmem::convlstm::Index;

struct Case {
  Index batch = 2, steps = 3, inputs = 2;
  std::vector<Index> hidden{5}, grid{6, 7}, kernel{3, 3}, dilation, lengths;
  std::vector<bool> circular;
  bool bias = true, state = false, peephole = false, bidirectional = false;
  double input_scale = 1, bias_scale = 1;
  unsigned seed = 1;
  torchmem::convlstm::CellSpec cell = {};
  std::vector<Index> strides = {};  // of every layer

  std::string describe() const;
};

// Square odd kernels on 2-D grids, and nothing else.
Case random_plain_case(std::mt19937& random);
// Any rank, kernel and option of an LSTM with the usual activations.
Case random_case(std::mt19937& random);
// That with any cell and strides. `may_have_corners` allows ReLU and the hard sigmoids.
Case random_cell_case(std::mt19937& random, bool may_have_corners);

struct Problem {
  torchmem::convlstm::Stack stack;
  at::Tensor x;
  std::vector<torchmem::convlstm::State> states;
  std::vector<Index> lengths;
  std::vector<at::Tensor> leaves;  // all of the above that take gradients
  at::Tensor mask;                 // on the h of a single layer, for the reference alone
};

// The same values, to float32's precision, whatever the options.
Problem make_problem(const Case& c, const at::TensorOptions& options);

// Every layer's y, h and c. A GRU's h stands for its c. `backends` gets the names of those that
// ran.
std::vector<at::Tensor> run_core(const Problem& problem,
                                 std::vector<std::string>* backends = nullptr);
// In float64 on the CPU. It has first derivatives only.
std::vector<at::Tensor> run_reference(const Problem& problem);

using Measure = std::function<std::vector<at::Tensor>()>;

// The derivative of `measure` as each of `leaves`, which are float64, moves along its direction. It
// comes from central differences of the fourth order, and is good to about 1e-10.
std::vector<at::Tensor> slopes(const Measure& measure, const std::vector<at::Tensor>& leaves,
                               const std::vector<at::Tensor>& directions);

// A seeded random weighting of all `outputs`.
at::Tensor mixed_loss(const std::vector<at::Tensor>& outputs);

// `outputs`, followed by the gradients of their mixed_loss().
std::vector<at::Tensor> with_gradients(const Problem& problem, std::vector<at::Tensor> outputs);

// The largest, over the tensors, of max |actual - expected| / max |expected|. NaN gives infinity.
double relative_error(const std::vector<at::Tensor>& actual,
                      const std::vector<at::Tensor>& expected);

// That of the core's outputs and gradients against the reference's.
double core_error(const Case& c, const at::TensorOptions& options,
                  const torchmem::convlstm::Options& how,
                  const torchmem::convlstm::generic::GateKernels* gates = nullptr,
                  std::vector<std::string>* backends = nullptr);

}  // namespace cases
