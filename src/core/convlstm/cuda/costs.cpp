#include "core/convlstm/cuda/costs.h"

namespace torchmem::convlstm::cuda {
namespace {

using gpu::kStrip;
using gpu::kWarp;

// In one clock a processor starts four warps' instructions, and
// gets one sector from the L2 cache.
constexpr double kSchedulers = 4;
constexpr int kSector = 32;
constexpr int kProcessorRegisters = 1 << 16;
constexpr int kMostResidentBlocks = 16;
constexpr int kReservedShared = 1 << 10;  // for each block

// The clocks until a load from global memory arrives.
constexpr double kLatency = 500;
// A warp on its own waits for its operands about as long as it computes.
constexpr double kLoneWarp = 2;

// Instructions, as counted in compiled kernels: to stage one value through a register or without,
// to find its place in a frame, for one result's share of the gates, and around a stage.
constexpr double kToStage = 6;
constexpr double kToCopy = 3;
constexpr double kToLocate = 12;
constexpr double kToFinish = 20;
constexpr double kToTurn = 50;
// Registers for addresses and operands.
constexpr int kWorkingRegisters = 56;

// The clocks for which one warp's instruction occupies each unit of a processor.
struct Rates {
  double tensor_multiply, multiply, access;
};

Rates rates_of(const Card& card) {
  const int sm = card.capability;
  // The largest chips, A100 to B200, have twice the tensor cores' rate. GeForce cards have half of
  // it when they sum in float32.
  const bool is_largest = sm == 80 || (sm >= 90 && sm < 110);
  const bool has_64_lanes = sm == 60 || (sm >= 70 && sm <= 80);
  return {is_largest ? 2.0 : (card.is_geforce ? 8.0 : 4.0), has_64_lanes ? 0.5 : 0.25,
          sm == 75 ? 2.0 : 1.0};
}

// The clocks for which one warp's inner loop occupies its processor.
double loop_clocks(const gpu::Precision& precision, double multiplies, double loads,
                   double accesses, const Card& card) {
  const Rates rates = rates_of(card);
  const double issuing = (multiplies + loads) / kSchedulers;
  const double arithmetic =
      multiplies * (precision.tensor_cores != 0 ? rates.tensor_multiply : rates.multiply);
  const double accessing = accesses * rates.access;
  // The units overlap, but never perfectly.
  return std::max({issuing, arithmetic, accessing}) + (issuing + accessing) / 8;
}

// The different cells that `count` neighbours read with `taps` taps along an axis.
int cells_read(const gpu::Extent& extent, int count, int taps) {
  return count + (taps - 1) * std::min(extent.spacing(), count);
}

int held(const gpu::Staging& staging) {
  return staging.prefetches() && staging.precision.copies_words == 0 ? staging.values_each() : 0;
}

// The instructions in which one thread stages its values.
double staging_instructions(const gpu::Staging& staging) {
  const double each =
      staging.precision.copies_words != 0 && !staging.rounds_in_place() ? kToCopy : kToStage;
  return each * staging.values_each() + kToLocate * staging.places_each();
}

// The loads that one thread waits for in turn, four at a time.
double exposed_latency(const gpu::Staging& staging) {
  const bool is_hidden = staging.prefetches() || staging.precision.copies_words != 0;
  return is_hidden ? 0 : staging.values_each() * kLatency / 4;
}

// What one block reads to fill `planes` planes of a window, counting whole sectors.
double staged_bytes(const gpu::Staging& staging, int planes) {
  const gpu::Window& window = staging.window;
  const int halo = window.x.patch() > window.x.tile ? 1 : 0;
  const int sectors = std::min(gpu::pieces(window.x.patch() * staging.cell_bytes(), kSector) + halo,
                               gpu::pieces(window.x.size * staging.cell_bytes(), kSector));
  return 1.0 * planes * staging.precision.pack() * std::min(window.y.patch(), window.y.size) *
         sectors * kSector;
}

template <class Spec>
Index resident_blocks(const Spec& p, const Card& card) {
  const int bytes = p.shared_words() * static_cast<int>(sizeof(gpu::Word)) + kReservedShared;
  return std::clamp(
      std::min(card.processor_shared / bytes, kProcessorRegisters / (p.threads() * registers(p))),
      1, kMostResidentBlocks);
}

struct BlockCost {
  double busy;   // the clocks for which it occupies the processor's arithmetic
  double bytes;  // to and from the L2 cache
  double alone;  // the clocks that it takes with the processor to itself
};

double launch_clocks(const BlockCost& block, Index blocks, Index resident, const Card& card) {
  const Index each = ceil_div(blocks, card.processors);
  const double bounds[] = {static_cast<double>(each) * block.busy,
                           static_cast<double>(each) * block.bytes / kSector,
                           static_cast<double>(ceil_div(each, resident)) * block.alone};
  return std::max({bounds[0], bounds[1], bounds[2]}) + (bounds[0] + bounds[1] + bounds[2]) / 4;
}

}  // namespace

int registers(const gpu::Product& p) {
  return p.thread_sums() + held(p.staging()) + kWorkingRegisters;
}

int registers(const gpu::Correlation& p) {
  return p.thread_sums() + held(p.gates()) + held(p.patches()) + kWorkingRegisters;
}

int assured_blocks(int threads, int registers) {
  constexpr int kMargin = 255 - kMostRegisters;
  return std::clamp(kProcessorRegisters / (threads * (registers + kMargin)), 1,
                    kMostResidentBlocks);
}

double clocks(const gpu::Product& p, Index frames, const Card& card) {
  const gpu::Window& w = p.window;
  const bool tensor = p.precision.tensor_cores != 0;
  const int words = gpu::pieces(p.channels(), p.precision.pack());
  const int unit = tensor ? gpu::kFragmentWords : 1;

  // One turn of the inner loop takes one word, or one fragment's, through a stage's taps.
  const int tap_rows = gpu::pieces(p.stage_taps, w.x.kernel);
  const double cells = 1.0 * cells_read(w.y, p.run, tap_rows) * p.stage_taps / tap_rows;
  const double vectors = 1.0 * p.stage_taps * gpu::pieces(p.rows_each, tensor ? 16 : 4);
  const double turn = tensor ? loop_clocks(p.precision, vectors * p.run, vectors + 2 * cells,
                                           4 * vectors + 2 * cells, card)
                             : loop_clocks(p.precision, 1.0 * p.stage_taps * p.rows_each * p.run,
                                           vectors + cells + 4, 2 * vectors + cells, card);

  const double warps = 1.0 * p.threads() / kWarp;
  const double stages = 1.0 * p.chunks() * p.chunk_stages();
  const double results = 1.0 * p.rows() * w.tile_pixels();
  const double copies = p.stage_words() / 4.0 / p.threads();
  // What each warp does besides, in instructions.
  const double per_stage =
      kToTurn + 3 * copies + staging_instructions(p.staging()) / p.chunk_stages();
  const double finishing =
      results / p.threads() * (kToFinish * (p.role == gpu::kStateFromGates ? 4 : 1) + 2 * p.slices);

  const double turns = 1.0 * gpu::pieces(words, unit) * p.chunk_stages() * warps / p.slices;
  const double own_stage = kLoneWarp * (kSchedulers * turn * p.depth / unit + per_stage);
  // Without asynchronous copies, a warp waits for the weight before it computes.
  const double stage = card.capability >= 80 ? std::max(own_stage, kLatency) : own_stage + kLatency;
  const double result_bytes = 1.0 * p.rows() * w.y.tile * gpu::padded(w.x.tile * 4, 2 * kSector);
  return launch_clocks({turns * turn + warps * (stages * per_stage + finishing) / kSchedulers,
                        4.0 * p.block_words() + staged_bytes(p.staging(), words) + result_bytes,
                        stages * stage + p.chunks() * exposed_latency(p.staging()) +
                            kLoneWarp * finishing + kLatency * (2 + results / p.threads() / 8)},
                       frames * p.frame_blocks(), resident_blocks(p, card), card);
}

double clocks(const gpu::Correlation& p, Index frames, Index splits, const Card& card) {
  const gpu::Window& w = p.window;
  // One turn of the inner loop takes a strip of `run` rows.
  const double lines = cells_read(w.y, p.run, w.y.kernel);
  const double rows = 1.0 * p.run * p.rows_each / 4;
  double turn = 0;
  if (p.precision.tensor_cores != 0) {
    const double loads = rows + 2 * lines * w.x.kernel;
    turn = loop_clocks(p.precision, rows / 4 * w.taps(), loads, loads, card);
  } else {
    const double cells = lines * cells_read(w.x, kStrip, w.x.kernel);
    turn = loop_clocks(p.precision, rows * kStrip * w.taps(), 2 * rows + cells, 4 * rows + cells,
                       card);
  }

  const double warps = 1.0 * p.threads() / kWarp;
  const double tile = turn * w.tile_pixels() / (kStrip * p.run);
  const double staging =
      3 * kToTurn + staging_instructions(p.gates()) + staging_instructions(p.patches());
  const auto items =
      static_cast<double>(ceil_div(ceil_div(frames, p.precision.pack()) * w.tiles(), splits));
  // Sums are read and written here, and read again to be added up.
  const double sum_bytes = 3 * 4.0 * p.rows() * p.channels() * w.taps();
  const double bytes = staged_bytes(p.gates(), p.rows()) + staged_bytes(p.patches(), p.channels());
  const double alone =
      std::max(kLoneWarp * (kSchedulers * tile + staging), kLatency) + exposed_latency(p.patches());
  return launch_clocks({items * warps * (tile + staging / kSchedulers), items * bytes + sum_bytes,
                        items * alone + 4 * kLatency},
                       splits * p.split_blocks(), resident_blocks(p, card), card);
}

Index filling_splits(const gpu::Correlation& p, Index frames, const Card& card) {
  return std::clamp<Index>(card.processors * resident_blocks(p, card) / p.split_blocks(), 1,
                           ceil_div(frames, p.precision.pack()) * p.window.tiles());
}

}  // namespace torchmem::convlstm::cuda
