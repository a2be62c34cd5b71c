#include <numeric>

#include "r/fit_engine.h"

using namespace torchmem;
using namespace torchmem::r;

namespace {

fit::Array borrow_strided(SEXP array, const fit::Sizes& sizes, const fit::Sizes& strides,
                          fit::Index offset) {
  fit::Index last = offset;
  for (std::size_t i = 0; i < sizes.size(); ++i) last += (sizes[i] - 1) * strides.at(i);
  if (TYPEOF(array) != REALSXP || offset < 0 || last >= Rf_xlength(array)) {
    throw InputError("An array of doubles must fill its dimensions, ", convlstm::sizes_text(sizes),
                     ", but does not.");
  }
  return {REAL(array) + offset, sizes, strides};
}

// From what new_view() in R makes.
fit::Array borrow_view(SEXP view) {
  const auto indices = [&](const char* name) { return as_indices(field(view, name)); };
  return borrow_strided(field(view, "data"), indices("sizes"), indices("strides"),
                        indices("offset").at(0));
}

Rcpp::NumericVector new_array(const fit::Sizes& sizes) {
  const auto count =
      std::accumulate(sizes.begin(), sizes.end(), fit::Index{1}, std::multiplies<>());
  // R may fail to allocate, and its error must not jump over C++ frames.
  Rcpp::NumericVector array(Rcpp::unwindProtect([&] { return Rf_allocVector(REALSXP, count); }));
  if (sizes.size() > 1) array.attr("dim") = Rcpp::IntegerVector(sizes.begin(), sizes.end());
  return array;
}

std::vector<fit::Array> borrow_arrays(SEXP list) {
  std::vector<fit::Array> arrays;
  for (SEXP array : Rcpp::List(list)) arrays.push_back(borrow_array(array));
  return arrays;
}

Rcpp::List wrap_arrays(const std::vector<fit::Floats>& all) {
  Rcpp::List arrays;
  for (const fit::Floats& floats : all) {
    const Rcpp::NumericVector array = new_array(floats.sizes);
    write_floats(floats.values.data(), borrow_array(array));
    arrays.push_back(array);
  }
  return arrays;
}

Rcpp::List wrap_state(const fit::State& state) {
  return Rcpp::List::create(Rcpp::Named("weights") = wrap_arrays(state.weights),
                            Rcpp::Named("mean") = wrap_arrays(state.moments.mean),
                            Rcpp::Named("variance") = wrap_arrays(state.moments.variance),
                            Rcpp::Named("step") = state.moments.step);
}

fit::Trainer& as_trainer(SEXP trainer) { return *Rcpp::XPtr<fit::Trainer>(trainer); }

}  // namespace

fit::Array r::borrow_array(SEXP array) {
  if (Rf_isNull(array)) return {};
  fit::Sizes sizes = as_indices(Rf_getAttrib(array, R_DimSymbol));
  if (sizes.empty()) sizes = {Rf_xlength(array)};
  fit::Sizes strides{1};
  for (std::size_t i = 1; i < sizes.size(); ++i) strides.push_back(strides.back() * sizes[i - 1]);
  return borrow_strided(array, sizes, strides, 0);
}

fit::Source r::read_source(SEXP source) {
  if (Rf_isNull(source)) return {};
  return {borrow_view(source), get<std::vector<double>>(source, "centre"),
          get<std::vector<double>>(source, "scale")};
}

fit::Inputs r::read_inputs(const Rcpp::List& samples) {
  fit::Inputs inputs{read_source(field(samples, "x")), {}};
  for (SEXP each : Rcpp::List(field(samples, "known"))) inputs.known.push_back(read_source(each));
  return inputs;
}

void r::check_interrupt() {
  Rcpp::unwindProtect([] {
    R_CheckUserInterrupt();
    return R_NilValue;
  });
}

// [[Rcpp::export(rng = false)]]
SEXP native_trainer(const Rcpp::List& network, const Rcpp::List& samples, SEXP levels,
                    const Rcpp::List& optimizer) {
  return guarded([&] {
    fit::Moments<fit::Array> resumed;
    if (optimizer.size() > 0) {
      resumed = {borrow_arrays(field(optimizer, "mean")),
                 borrow_arrays(field(optimizer, "variance")), get<double>(optimizer, "step")};
    }
    const fit::Targets targets{read_source(field(samples, "y")),
                               read_source(field(samples, "weights")), borrow_array(levels)};
    // The pointer protects the arrays that the trainer borrows.
    return Rcpp::XPtr<fit::Trainer>(
        fit_engine().trainer(network, read_inputs(samples), targets, resumed).release(), true,
        levels, samples);
  });
}

// `rows` count from zero, here and below.
// [[Rcpp::export(rng = false)]]
double native_trainer_evaluate(SEXP trainer, SEXP rows, int piece) {
  return guarded(
      [&] { return as_trainer(trainer).evaluate({as_indices(rows), piece}, check_interrupt); });
}

// [[Rcpp::export(rng = false)]]
double native_trainer_differentiate(SEXP trainer, SEXP rows, int piece, SEXP teaching,
                                    double total_weight) {
  return guarded([&] {
    return as_trainer(trainer).differentiate({as_indices(rows), piece, borrow_array(teaching)},
                                             total_weight, check_interrupt);
  });
}

// [[Rcpp::export(rng = false)]]
void native_trainer_update(SEXP trainer, double learning_rate, double clip_norm) {
  guarded([&] { as_trainer(trainer).update(learning_rate, clip_norm); });
}

// [[Rcpp::export(rng = false)]]
bool native_trainer_is_finite(SEXP trainer) {
  return guarded([&] { return as_trainer(trainer).is_finite(); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_trainer_gradients(SEXP trainer) {
  return guarded([&] { return wrap_arrays(as_trainer(trainer).gradients()); });
}

// [[Rcpp::export(rng = false)]]
void native_trainer_set_gradients(SEXP trainer, SEXP gradients) {
  guarded([&] { as_trainer(trainer).set_gradients(borrow_arrays(gradients)); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_trainer_weights(SEXP trainer) {
  return guarded([&] { return wrap_arrays(as_trainer(trainer).weights()); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_trainer_state(SEXP trainer) {
  return guarded([&] { return wrap_state(as_trainer(trainer).state()); });
}

// [[Rcpp::export(rng = false)]]
void native_trainer_keep(SEXP trainer) {
  guarded([&] { as_trainer(trainer).keep(); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::List native_trainer_kept(SEXP trainer) {
  return guarded([&] { return wrap_state(as_trainer(trainer).kept()); });
}

// [[Rcpp::export(rng = false)]]
void native_trainer_free(SEXP trainer) { Rcpp::XPtr<fit::Trainer>(trainer).release(); }

// `sizes` are those of the result.
// [[Rcpp::export(rng = false)]]
Rcpp::NumericVector native_forecast(const Rcpp::List& network, const Rcpp::List& samples,
                                    SEXP sizes, int piece) {
  return guarded([&] {
    Rcpp::NumericVector out = new_array(as_indices(sizes));
    fit_engine().forecast(network, read_inputs(samples), piece, borrow_array(out));
    return out;
  });
}

// `read(steps, continues)` is as ReadSteps in core/fit/rollout.h.
// [[Rcpp::export(rng = false)]]
SEXP native_roll_out(const Rcpp::List& rollout, SEXP read, SEXP x, const Rcpp::List& known,
                     int horizon) {
  return guarded([&] { return fit_engine().roll_out(rollout, read, x, known, horizon); });
}

// [[Rcpp::export(rng = false)]]
Rcpp::NumericVector native_view_values(const Rcpp::List& view) {
  return guarded([&] {
    const fit::Array from = borrow_view(view);
    Rcpp::NumericVector values = new_array(from.sizes);
    fit::copy_dense(from, values.begin());
    return values;
  });
}

// The loss of each target under one level of the output, which has a value for each.
// [[Rcpp::export(rng = false)]]
Rcpp::NumericVector native_point_losses(const std::string& loss, const Rcpp::NumericVector& output,
                                        const Rcpp::NumericVector& target, double level) {
  const fit::Loss kind = fit::loss_named(loss);
  Rcpp::NumericVector losses = new_array({target.size()});
  for (R_xlen_t i = 0; i < target.size(); ++i) {
    losses[i] = fit::point_loss<fit::NumberMath, double>(kind, output.at(i), target[i], level);
  }
  return losses;
}
