// Seeded problems for one layer, and the means to run the core on them.
#pragma once

#include <random>
#include <string>

#include "core/convlstm/sequence.h"
#include "reference.h"

namespace problem {

using namespace torchmem::convlstm;

// The value of a finite 16-bit number, and NaN for any other.
double from_bits(std::uint16_t bits, Type type);

// From `low` to `high`, both included.
Index pick(std::mt19937& random, Index low, Index high);

// Counts what it lends, and fills it with NaN, so that reading it unwritten shows.
class HeapHost final : public Host {
 public:
  Block allocate(Type type, Index count) override;
  Index headroom(Index wanted) override { return std::min(wanted, room - allocated); }

  Index room = Index{1} << 60;
  Index allocated = 0;
  Index peak = 0;
};

struct Features {
  bool bias = true, state = true, peephole = true;
};

struct Problem {
  Problem(const LayerShape& layer, const Features& features, unsigned seed = 1);
  std::string describe() const;

  LayerShape shape;
  // Float32 holds all of these values exactly.
  reference::Inputs<double> inputs;
  reference::Outputs<double> upstream;
};

// Gives `shape` any cell, and perhaps a mask. Where `may_have_corners`, it may get ReLU and a hard
// sigmoid, whose gradients rounding can change altogether.
void draw_cell(std::mt19937& random, LayerShape& shape, bool may_have_corners = true);

// With a square, odd and undilated kernel on a 2-D grid if `usual`.
Problem random_problem(std::mt19937& random, bool usual);

// Every output, and then every gradient.
using Arrays = std::vector<std::vector<double>>;

Arrays run_reference(const Problem& problem);
// In the type of the plan's backend.
Arrays run_core(const Problem& problem, const Plan& plan, Host& host);

// The largest, over the arrays, of max |actual - expected| / max |expected|. NaN gives infinity.
double relative_error(const Arrays& actual, const Arrays& expected);

}  // namespace problem
