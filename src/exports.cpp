// Written by `make docs`. Do not edit.

#include <Rcpp.h>

using namespace Rcpp;

#ifdef RCPP_USE_GLOBAL_ROSTREAM
Rcpp::Rostream<true>&  Rcpp::Rcout = Rcpp::Rcpp_cout_get();
Rcpp::Rostream<false>& Rcpp::Rcerr = Rcpp::Rcpp_cerr_get();
#endif

// native_watch_tensors
SEXP native_watch_tensors(const Rcpp::List& tensors);
RcppExport SEXP _torchmem_native_watch_tensors(SEXP tensorsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type tensors(tensorsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_watch_tensors(tensors));
    return rcpp_result_gen;
END_RCPP
}
// native_changed_tensors
Rcpp::List native_changed_tensors(SEXP watch, const Rcpp::List& tensors);
RcppExport SEXP _torchmem_native_changed_tensors(SEXP watchSEXP, SEXP tensorsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< SEXP >::type watch(watchSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type tensors(tensorsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_changed_tensors(watch, tensors));
    return rcpp_result_gen;
END_RCPP
}
// native_stand_ins
Rcpp::List native_stand_ins(const Rcpp::List& tensors);
RcppExport SEXP _torchmem_native_stand_ins(SEXP tensorsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type tensors(tensorsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_stand_ins(tensors));
    return rcpp_result_gen;
END_RCPP
}
// native_snapshots
Rcpp::List native_snapshots(const Rcpp::List& tensors);
RcppExport SEXP _torchmem_native_snapshots(SEXP tensorsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type tensors(tensorsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_snapshots(tensors));
    return rcpp_result_gen;
END_RCPP
}
// native_tensor_facts
Rcpp::List native_tensor_facts(const Rcpp::List& tensors);
RcppExport SEXP _torchmem_native_tensor_facts(SEXP tensorsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type tensors(tensorsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_tensor_facts(tensors));
    return rcpp_result_gen;
END_RCPP
}
// native_nodes
Rcpp::CharacterVector native_nodes(const Rcpp::List& tensors);
RcppExport SEXP _torchmem_native_nodes(SEXP tensorsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type tensors(tensorsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_nodes(tensors));
    return rcpp_result_gen;
END_RCPP
}
// native_ends_reached
Rcpp::List native_ends_reached(const Rcpp::List& results, const Rcpp::CharacterVector& nodes);
RcppExport SEXP _torchmem_native_ends_reached(SEXP resultsSEXP, SEXP nodesSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type results(resultsSEXP);
    Rcpp::traits::input_parameter< const Rcpp::CharacterVector& >::type nodes(nodesSEXP);
    rcpp_result_gen = Rcpp::wrap(native_ends_reached(results, nodes));
    return rcpp_result_gen;
END_RCPP
}
// native_fingerprints
Rcpp::List native_fingerprints(const Rcpp::List& tensors);
RcppExport SEXP _torchmem_native_fingerprints(SEXP tensorsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type tensors(tensorsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_fingerprints(tensors));
    return rcpp_result_gen;
END_RCPP
}
// native_placement
std::string native_placement(const Rcpp::List& tensors);
RcppExport SEXP _torchmem_native_placement(SEXP tensorsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type tensors(tensorsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_placement(tensors));
    return rcpp_result_gen;
END_RCPP
}
// native_lantern_convlstm
Rcpp::List native_lantern_convlstm(const Rcpp::List& stack, SEXP x, const Rcpp::List& states, SEXP lengths);
RcppExport SEXP _torchmem_native_lantern_convlstm(SEXP stackSEXP, SEXP xSEXP, SEXP statesSEXP, SEXP lengthsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type stack(stackSEXP);
    Rcpp::traits::input_parameter< SEXP >::type x(xSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type states(statesSEXP);
    Rcpp::traits::input_parameter< SEXP >::type lengths(lengthsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_lantern_convlstm(stack, x, states, lengths));
    return rcpp_result_gen;
END_RCPP
}
// native_lantern_cell
Rcpp::List native_lantern_cell(const Rcpp::List& stack, SEXP x, const Rcpp::List& state);
RcppExport SEXP _torchmem_native_lantern_cell(SEXP stackSEXP, SEXP xSEXP, SEXP stateSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type stack(stackSEXP);
    Rcpp::traits::input_parameter< SEXP >::type x(xSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type state(stateSEXP);
    rcpp_result_gen = Rcpp::wrap(native_lantern_cell(stack, x, state));
    return rcpp_result_gen;
END_RCPP
}
// native_allocate
SEXP native_allocate(double bytes);
RcppExport SEXP _torchmem_native_allocate(SEXP bytesSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< double >::type bytes(bytesSEXP);
    rcpp_result_gen = Rcpp::wrap(native_allocate(bytes));
    return rcpp_result_gen;
END_RCPP
}
// native_free
void native_free(SEXP block);
RcppExport SEXP _torchmem_native_free(SEXP blockSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< SEXP >::type block(blockSEXP);
    native_free(block);
    return R_NilValue;
END_RCPP
}
// native_connect_census
void native_connect_census(SEXP hook);
RcppExport SEXP _torchmem_native_connect_census(SEXP hookSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< SEXP >::type hook(hookSEXP);
    native_connect_census(hook);
    return R_NilValue;
END_RCPP
}
// native_census_request
SEXP native_census_request();
RcppExport SEXP _torchmem_native_census_request() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_census_request());
    return rcpp_result_gen;
END_RCPP
}
// native_answer_census
void native_answer_census(const std::string& place);
RcppExport SEXP _torchmem_native_answer_census(SEXP placeSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const std::string& >::type place(placeSEXP);
    native_answer_census(place);
    return R_NilValue;
END_RCPP
}
// native_begin_checkpoint
void native_begin_checkpoint();
RcppExport SEXP _torchmem_native_begin_checkpoint() {
BEGIN_RCPP
    native_begin_checkpoint();
    return R_NilValue;
END_RCPP
}
// native_end_checkpoint
void native_end_checkpoint();
RcppExport SEXP _torchmem_native_end_checkpoint() {
BEGIN_RCPP
    native_end_checkpoint();
    return R_NilValue;
END_RCPP
}
// native_convlstm
Rcpp::List native_convlstm(const Rcpp::List& stack, SEXP x, const Rcpp::List& states, SEXP lengths);
RcppExport SEXP _torchmem_native_convlstm(SEXP stackSEXP, SEXP xSEXP, SEXP statesSEXP, SEXP lengthsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type stack(stackSEXP);
    Rcpp::traits::input_parameter< SEXP >::type x(xSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type states(statesSEXP);
    Rcpp::traits::input_parameter< SEXP >::type lengths(lengthsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_convlstm(stack, x, states, lengths));
    return rcpp_result_gen;
END_RCPP
}
// native_convlstm_cell
Rcpp::List native_convlstm_cell(const Rcpp::List& stack, SEXP x, const Rcpp::List& state);
RcppExport SEXP _torchmem_native_convlstm_cell(SEXP stackSEXP, SEXP xSEXP, SEXP stateSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type stack(stackSEXP);
    Rcpp::traits::input_parameter< SEXP >::type x(xSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type state(stateSEXP);
    rcpp_result_gen = Rcpp::wrap(native_convlstm_cell(stack, x, state));
    return rcpp_result_gen;
END_RCPP
}
// native_start_spilling
bool native_start_spilling(const std::string& folder, double cap);
RcppExport SEXP _torchmem_native_start_spilling(SEXP folderSEXP, SEXP capSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const std::string& >::type folder(folderSEXP);
    Rcpp::traits::input_parameter< double >::type cap(capSEXP);
    rcpp_result_gen = Rcpp::wrap(native_start_spilling(folder, cap));
    return rcpp_result_gen;
END_RCPP
}
// native_stop_spilling
double native_stop_spilling();
RcppExport SEXP _torchmem_native_stop_spilling() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_stop_spilling());
    return rcpp_result_gen;
END_RCPP
}
// native_introduce
void native_introduce(const Rcpp::List& tensors, int kind);
RcppExport SEXP _torchmem_native_introduce(SEXP tensorsSEXP, SEXP kindSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const Rcpp::List& >::type tensors(tensorsSEXP);
    Rcpp::traits::input_parameter< int >::type kind(kindSEXP);
    native_introduce(tensors, kind);
    return R_NilValue;
END_RCPP
}
// native_spill_all
void native_spill_all(const std::string& device);
RcppExport SEXP _torchmem_native_spill_all(SEXP deviceSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    native_spill_all(device);
    return R_NilValue;
END_RCPP
}
// native_take_page_uses
Rcpp::List native_take_page_uses(bool go_on);
RcppExport SEXP _torchmem_native_take_page_uses(SEXP go_onSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< bool >::type go_on(go_onSEXP);
    rcpp_result_gen = Rcpp::wrap(native_take_page_uses(go_on));
    return rcpp_result_gen;
END_RCPP
}
// native_census
Rcpp::List native_census(const Rcpp::List& weights, const Rcpp::List& optimizer, const Rcpp::List& others, const std::string& device, double first_node);
RcppExport SEXP _torchmem_native_census(SEXP weightsSEXP, SEXP optimizerSEXP, SEXP othersSEXP, SEXP deviceSEXP, SEXP first_nodeSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type weights(weightsSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type optimizer(optimizerSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type others(othersSEXP);
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    Rcpp::traits::input_parameter< double >::type first_node(first_nodeSEXP);
    rcpp_result_gen = Rcpp::wrap(native_census(weights, optimizer, others, device, first_node));
    return rcpp_result_gen;
END_RCPP
}
// native_bind_lantern
void native_bind_lantern(const std::string& path);
RcppExport SEXP _torchmem_native_bind_lantern(SEXP pathSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const std::string& >::type path(pathSEXP);
    native_bind_lantern(path);
    return R_NilValue;
END_RCPP
}
// native_instruction_sets
std::vector<std::string> native_instruction_sets();
RcppExport SEXP _torchmem_native_instruction_sets() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_instruction_sets());
    return rcpp_result_gen;
END_RCPP
}
// native_threads
int native_threads(int count);
RcppExport SEXP _torchmem_native_threads(SEXP countSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< int >::type count(countSEXP);
    rcpp_result_gen = Rcpp::wrap(native_threads(count));
    return rcpp_result_gen;
END_RCPP
}
// native_kernel_threads
int native_kernel_threads(int count);
RcppExport SEXP _torchmem_native_kernel_threads(SEXP countSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< int >::type count(countSEXP);
    rcpp_result_gen = Rcpp::wrap(native_kernel_threads(count));
    return rcpp_result_gen;
END_RCPP
}
// native_is_forked
bool native_is_forked();
RcppExport SEXP _torchmem_native_is_forked() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_is_forked());
    return rcpp_result_gen;
END_RCPP
}
// native_note_earlier_fork
void native_note_earlier_fork();
RcppExport SEXP _torchmem_native_note_earlier_fork() {
BEGIN_RCPP
    native_note_earlier_fork();
    return R_NilValue;
END_RCPP
}
// native_set_up_cuda
void native_set_up_cuda(bool allowed, const std::vector<std::string>& nvrtc_files, const std::string& cache);
RcppExport SEXP _torchmem_native_set_up_cuda(SEXP allowedSEXP, SEXP nvrtc_filesSEXP, SEXP cacheSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< bool >::type allowed(allowedSEXP);
    Rcpp::traits::input_parameter< const std::vector<std::string>& >::type nvrtc_files(nvrtc_filesSEXP);
    Rcpp::traits::input_parameter< const std::string& >::type cache(cacheSEXP);
    native_set_up_cuda(allowed, nvrtc_files, cache);
    return R_NilValue;
END_RCPP
}
// native_try_nvrtc
std::string native_try_nvrtc();
RcppExport SEXP _torchmem_native_try_nvrtc() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_try_nvrtc());
    return rcpp_result_gen;
END_RCPP
}
// native_cuda_notices
std::map<std::string, std::string> native_cuda_notices();
RcppExport SEXP _torchmem_native_cuda_notices() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_cuda_notices());
    return rcpp_result_gen;
END_RCPP
}
// native_cuda_choices
Rcpp::DataFrame native_cuda_choices();
RcppExport SEXP _torchmem_native_cuda_choices() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_cuda_choices());
    return rcpp_result_gen;
END_RCPP
}
// native_dry_run
Rcpp::NumericVector native_dry_run(const Rcpp::List& stack, SEXP input, const Rcpp::List& device);
RcppExport SEXP _torchmem_native_dry_run(SEXP stackSEXP, SEXP inputSEXP, SEXP deviceSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type stack(stackSEXP);
    Rcpp::traits::input_parameter< SEXP >::type input(inputSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type device(deviceSEXP);
    rcpp_result_gen = Rcpp::wrap(native_dry_run(stack, input, device));
    return rcpp_result_gen;
END_RCPP
}
// native_start_meter
void native_start_meter(const std::string& device, const std::vector<double>& peaks, const std::vector<bool>& marked);
RcppExport SEXP _torchmem_native_start_meter(SEXP deviceSEXP, SEXP peaksSEXP, SEXP markedSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    Rcpp::traits::input_parameter< const std::vector<double>& >::type peaks(peaksSEXP);
    Rcpp::traits::input_parameter< const std::vector<bool>& >::type marked(markedSEXP);
    native_start_meter(device, peaks, marked);
    return R_NilValue;
END_RCPP
}
// native_stop_meter
SEXP native_stop_meter();
RcppExport SEXP _torchmem_native_stop_meter() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_stop_meter());
    return rcpp_result_gen;
END_RCPP
}
// native_trainer
SEXP native_trainer(const Rcpp::List& network, const Rcpp::List& samples, SEXP levels, const Rcpp::List& optimizer);
RcppExport SEXP _torchmem_native_trainer(SEXP networkSEXP, SEXP samplesSEXP, SEXP levelsSEXP, SEXP optimizerSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type network(networkSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type samples(samplesSEXP);
    Rcpp::traits::input_parameter< SEXP >::type levels(levelsSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type optimizer(optimizerSEXP);
    rcpp_result_gen = Rcpp::wrap(native_trainer(network, samples, levels, optimizer));
    return rcpp_result_gen;
END_RCPP
}
// native_trainer_evaluate
double native_trainer_evaluate(SEXP trainer, SEXP rows, int piece);
RcppExport SEXP _torchmem_native_trainer_evaluate(SEXP trainerSEXP, SEXP rowsSEXP, SEXP pieceSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    Rcpp::traits::input_parameter< SEXP >::type rows(rowsSEXP);
    Rcpp::traits::input_parameter< int >::type piece(pieceSEXP);
    rcpp_result_gen = Rcpp::wrap(native_trainer_evaluate(trainer, rows, piece));
    return rcpp_result_gen;
END_RCPP
}
// native_trainer_differentiate
double native_trainer_differentiate(SEXP trainer, SEXP rows, int piece, SEXP teaching, double total_weight);
RcppExport SEXP _torchmem_native_trainer_differentiate(SEXP trainerSEXP, SEXP rowsSEXP, SEXP pieceSEXP, SEXP teachingSEXP, SEXP total_weightSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    Rcpp::traits::input_parameter< SEXP >::type rows(rowsSEXP);
    Rcpp::traits::input_parameter< int >::type piece(pieceSEXP);
    Rcpp::traits::input_parameter< SEXP >::type teaching(teachingSEXP);
    Rcpp::traits::input_parameter< double >::type total_weight(total_weightSEXP);
    rcpp_result_gen = Rcpp::wrap(native_trainer_differentiate(trainer, rows, piece, teaching, total_weight));
    return rcpp_result_gen;
END_RCPP
}
// native_trainer_update
void native_trainer_update(SEXP trainer, double learning_rate, double clip_norm);
RcppExport SEXP _torchmem_native_trainer_update(SEXP trainerSEXP, SEXP learning_rateSEXP, SEXP clip_normSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    Rcpp::traits::input_parameter< double >::type learning_rate(learning_rateSEXP);
    Rcpp::traits::input_parameter< double >::type clip_norm(clip_normSEXP);
    native_trainer_update(trainer, learning_rate, clip_norm);
    return R_NilValue;
END_RCPP
}
// native_trainer_is_finite
bool native_trainer_is_finite(SEXP trainer);
RcppExport SEXP _torchmem_native_trainer_is_finite(SEXP trainerSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    rcpp_result_gen = Rcpp::wrap(native_trainer_is_finite(trainer));
    return rcpp_result_gen;
END_RCPP
}
// native_trainer_gradients
Rcpp::List native_trainer_gradients(SEXP trainer);
RcppExport SEXP _torchmem_native_trainer_gradients(SEXP trainerSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    rcpp_result_gen = Rcpp::wrap(native_trainer_gradients(trainer));
    return rcpp_result_gen;
END_RCPP
}
// native_trainer_set_gradients
void native_trainer_set_gradients(SEXP trainer, SEXP gradients);
RcppExport SEXP _torchmem_native_trainer_set_gradients(SEXP trainerSEXP, SEXP gradientsSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    Rcpp::traits::input_parameter< SEXP >::type gradients(gradientsSEXP);
    native_trainer_set_gradients(trainer, gradients);
    return R_NilValue;
END_RCPP
}
// native_trainer_weights
Rcpp::List native_trainer_weights(SEXP trainer);
RcppExport SEXP _torchmem_native_trainer_weights(SEXP trainerSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    rcpp_result_gen = Rcpp::wrap(native_trainer_weights(trainer));
    return rcpp_result_gen;
END_RCPP
}
// native_trainer_state
Rcpp::List native_trainer_state(SEXP trainer);
RcppExport SEXP _torchmem_native_trainer_state(SEXP trainerSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    rcpp_result_gen = Rcpp::wrap(native_trainer_state(trainer));
    return rcpp_result_gen;
END_RCPP
}
// native_trainer_keep
void native_trainer_keep(SEXP trainer);
RcppExport SEXP _torchmem_native_trainer_keep(SEXP trainerSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    native_trainer_keep(trainer);
    return R_NilValue;
END_RCPP
}
// native_trainer_kept
Rcpp::List native_trainer_kept(SEXP trainer);
RcppExport SEXP _torchmem_native_trainer_kept(SEXP trainerSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    rcpp_result_gen = Rcpp::wrap(native_trainer_kept(trainer));
    return rcpp_result_gen;
END_RCPP
}
// native_trainer_free
void native_trainer_free(SEXP trainer);
RcppExport SEXP _torchmem_native_trainer_free(SEXP trainerSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< SEXP >::type trainer(trainerSEXP);
    native_trainer_free(trainer);
    return R_NilValue;
END_RCPP
}
// native_forecast
Rcpp::NumericVector native_forecast(const Rcpp::List& network, const Rcpp::List& samples, SEXP sizes, int piece);
RcppExport SEXP _torchmem_native_forecast(SEXP networkSEXP, SEXP samplesSEXP, SEXP sizesSEXP, SEXP pieceSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type network(networkSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type samples(samplesSEXP);
    Rcpp::traits::input_parameter< SEXP >::type sizes(sizesSEXP);
    Rcpp::traits::input_parameter< int >::type piece(pieceSEXP);
    rcpp_result_gen = Rcpp::wrap(native_forecast(network, samples, sizes, piece));
    return rcpp_result_gen;
END_RCPP
}
// native_roll_out
SEXP native_roll_out(const Rcpp::List& rollout, SEXP read, SEXP x, const Rcpp::List& known, int horizon);
RcppExport SEXP _torchmem_native_roll_out(SEXP rolloutSEXP, SEXP readSEXP, SEXP xSEXP, SEXP knownSEXP, SEXP horizonSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type rollout(rolloutSEXP);
    Rcpp::traits::input_parameter< SEXP >::type read(readSEXP);
    Rcpp::traits::input_parameter< SEXP >::type x(xSEXP);
    Rcpp::traits::input_parameter< const Rcpp::List& >::type known(knownSEXP);
    Rcpp::traits::input_parameter< int >::type horizon(horizonSEXP);
    rcpp_result_gen = Rcpp::wrap(native_roll_out(rollout, read, x, known, horizon));
    return rcpp_result_gen;
END_RCPP
}
// native_view_values
Rcpp::NumericVector native_view_values(const Rcpp::List& view);
RcppExport SEXP _torchmem_native_view_values(SEXP viewSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type view(viewSEXP);
    rcpp_result_gen = Rcpp::wrap(native_view_values(view));
    return rcpp_result_gen;
END_RCPP
}
// native_point_losses
Rcpp::NumericVector native_point_losses(const std::string& loss, const Rcpp::NumericVector& output, const Rcpp::NumericVector& target, double level);
RcppExport SEXP _torchmem_native_point_losses(SEXP lossSEXP, SEXP outputSEXP, SEXP targetSEXP, SEXP levelSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const std::string& >::type loss(lossSEXP);
    Rcpp::traits::input_parameter< const Rcpp::NumericVector& >::type output(outputSEXP);
    Rcpp::traits::input_parameter< const Rcpp::NumericVector& >::type target(targetSEXP);
    Rcpp::traits::input_parameter< double >::type level(levelSEXP);
    rcpp_result_gen = Rcpp::wrap(native_point_losses(loss, output, target, level));
    return rcpp_result_gen;
END_RCPP
}
// native_holdings
Rcpp::List native_holdings(const Rcpp::List& tensors, const std::string& device, double seconds);
RcppExport SEXP _torchmem_native_holdings(SEXP tensorsSEXP, SEXP deviceSEXP, SEXP secondsSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const Rcpp::List& >::type tensors(tensorsSEXP);
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    Rcpp::traits::input_parameter< double >::type seconds(secondsSEXP);
    rcpp_result_gen = Rcpp::wrap(native_holdings(tensors, device, seconds));
    return rcpp_result_gen;
END_RCPP
}
// native_open_journal
void native_open_journal(const std::string& path, const std::string& heading);
RcppExport SEXP _torchmem_native_open_journal(SEXP pathSEXP, SEXP headingSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const std::string& >::type path(pathSEXP);
    Rcpp::traits::input_parameter< const std::string& >::type heading(headingSEXP);
    native_open_journal(path, heading);
    return R_NilValue;
END_RCPP
}
// native_close_journal
void native_close_journal();
RcppExport SEXP _torchmem_native_close_journal() {
BEGIN_RCPP
    native_close_journal();
    return R_NilValue;
END_RCPP
}
// native_journal_note
void native_journal_note(bool is_epoch, double number, const std::string& lines);
RcppExport SEXP _torchmem_native_journal_note(SEXP is_epochSEXP, SEXP numberSEXP, SEXP linesSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< bool >::type is_epoch(is_epochSEXP);
    Rcpp::traits::input_parameter< double >::type number(numberSEXP);
    Rcpp::traits::input_parameter< const std::string& >::type lines(linesSEXP);
    native_journal_note(is_epoch, number, lines);
    return R_NilValue;
END_RCPP
}
// native_journal_trouble
std::string native_journal_trouble();
RcppExport SEXP _torchmem_native_journal_trouble() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_journal_trouble());
    return rcpp_result_gen;
END_RCPP
}
// native_connect
void native_connect(const Rcpp::List& hooks);
RcppExport SEXP _torchmem_native_connect(SEXP hooksSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const Rcpp::List& >::type hooks(hooksSEXP);
    native_connect(hooks);
    return R_NilValue;
END_RCPP
}
// native_request_vector
void native_request_vector(double bytes, SEXP holder);
RcppExport SEXP _torchmem_native_request_vector(SEXP bytesSEXP, SEXP holderSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< double >::type bytes(bytesSEXP);
    Rcpp::traits::input_parameter< SEXP >::type holder(holderSEXP);
    native_request_vector(bytes, holder);
    return R_NilValue;
END_RCPP
}
// native_collect_between_calls
void native_collect_between_calls(const Rcpp::Function& is_grad_enabled);
RcppExport SEXP _torchmem_native_collect_between_calls(SEXP is_grad_enabledSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const Rcpp::Function& >::type is_grad_enabled(is_grad_enabledSEXP);
    native_collect_between_calls(is_grad_enabled);
    return R_NilValue;
END_RCPP
}
// native_disconnect
void native_disconnect();
RcppExport SEXP _torchmem_native_disconnect() {
BEGIN_RCPP
    native_disconnect();
    return R_NilValue;
END_RCPP
}
// native_set_managing
void native_set_managing(bool on);
RcppExport SEXP _torchmem_native_set_managing(SEXP onSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< bool >::type on(onSEXP);
    native_set_managing(on);
    return R_NilValue;
END_RCPP
}
// native_set_budget
void native_set_budget(double share);
RcppExport SEXP _torchmem_native_set_budget(SEXP shareSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< double >::type share(shareSEXP);
    native_set_budget(share);
    return R_NilValue;
END_RCPP
}
// native_default_budget
double native_default_budget();
RcppExport SEXP _torchmem_native_default_budget() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_default_budget());
    return rcpp_result_gen;
END_RCPP
}
// native_goal
double native_goal(double live);
RcppExport SEXP _torchmem_native_goal(SEXP liveSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< double >::type live(liveSEXP);
    rcpp_result_gen = Rcpp::wrap(native_goal(live));
    return rcpp_result_gen;
END_RCPP
}
// native_set_limit
void native_set_limit(const std::string& device, double limit);
RcppExport SEXP _torchmem_native_set_limit(SEXP deviceSEXP, SEXP limitSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    Rcpp::traits::input_parameter< double >::type limit(limitSEXP);
    native_set_limit(device, limit);
    return R_NilValue;
END_RCPP
}
// native_host_collected
void native_host_collected(bool by_user);
RcppExport SEXP _torchmem_native_host_collected(SEXP by_userSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< bool >::type by_user(by_userSEXP);
    native_host_collected(by_user);
    return R_NilValue;
END_RCPP
}
// native_collect
void native_collect(bool full);
RcppExport SEXP _torchmem_native_collect(SEXP fullSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< bool >::type full(fullSEXP);
    native_collect(full);
    return R_NilValue;
END_RCPP
}
// native_device
Rcpp::List native_device(const std::string& device);
RcppExport SEXP _torchmem_native_device(SEXP deviceSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    rcpp_result_gen = Rcpp::wrap(native_device(device));
    return rcpp_result_gen;
END_RCPP
}
// native_devices
std::vector<std::string> native_devices();
RcppExport SEXP _torchmem_native_devices() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_devices());
    return rcpp_result_gen;
END_RCPP
}
// native_stats
Rcpp::NumericVector native_stats(const std::string& device);
RcppExport SEXP _torchmem_native_stats(SEXP deviceSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    rcpp_result_gen = Rcpp::wrap(native_stats(device));
    return rcpp_result_gen;
END_RCPP
}
// native_reset_peak
double native_reset_peak(const std::string& device);
RcppExport SEXP _torchmem_native_reset_peak(SEXP deviceSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    rcpp_result_gen = Rcpp::wrap(native_reset_peak(device));
    return rcpp_result_gen;
END_RCPP
}
// native_release
void native_release(const std::string& device);
RcppExport SEXP _torchmem_native_release(SEXP deviceSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    native_release(device);
    return R_NilValue;
END_RCPP
}
// native_mark_step
double native_mark_step();
RcppExport SEXP _torchmem_native_mark_step() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_mark_step());
    return rcpp_result_gen;
END_RCPP
}
// native_begin_pieces
void native_begin_pieces();
RcppExport SEXP _torchmem_native_begin_pieces() {
BEGIN_RCPP
    native_begin_pieces();
    return R_NilValue;
END_RCPP
}
// native_end_pieces
void native_end_pieces(bool completed);
RcppExport SEXP _torchmem_native_end_pieces(SEXP completedSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< bool >::type completed(completedSEXP);
    native_end_pieces(completed);
    return R_NilValue;
END_RCPP
}
// native_sample_requests
void native_sample_requests();
RcppExport SEXP _torchmem_native_sample_requests() {
BEGIN_RCPP
    native_sample_requests();
    return R_NilValue;
END_RCPP
}
// native_begin_pass
void native_begin_pass();
RcppExport SEXP _torchmem_native_begin_pass() {
BEGIN_RCPP
    native_begin_pass();
    return R_NilValue;
END_RCPP
}
// native_end_pass
void native_end_pass(bool ends_step);
RcppExport SEXP _torchmem_native_end_pass(SEXP ends_stepSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< bool >::type ends_step(ends_stepSEXP);
    native_end_pass(ends_step);
    return R_NilValue;
END_RCPP
}
// native_close_epoch
double native_close_epoch(const std::string& device);
RcppExport SEXP _torchmem_native_close_epoch(SEXP deviceSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    rcpp_result_gen = Rcpp::wrap(native_close_epoch(device));
    return rcpp_result_gen;
END_RCPP
}
// native_steps
Rcpp::List native_steps(const std::string& device, bool open_one);
RcppExport SEXP _torchmem_native_steps(SEXP deviceSEXP, SEXP open_oneSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    Rcpp::traits::input_parameter< bool >::type open_one(open_oneSEXP);
    rcpp_result_gen = Rcpp::wrap(native_steps(device, open_one));
    return rcpp_result_gen;
END_RCPP
}
// native_clear_log
void native_clear_log();
RcppExport SEXP _torchmem_native_clear_log() {
BEGIN_RCPP
    native_clear_log();
    return R_NilValue;
END_RCPP
}
// native_set_aside
void native_set_aside(bool on);
RcppExport SEXP _torchmem_native_set_aside(SEXP onSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< bool >::type on(onSEXP);
    native_set_aside(on);
    return R_NilValue;
END_RCPP
}
// native_watch
SEXP native_watch(const std::string& device);
RcppExport SEXP _torchmem_native_watch(SEXP deviceSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    rcpp_result_gen = Rcpp::wrap(native_watch(device));
    return rcpp_result_gen;
END_RCPP
}
// native_watch_take
double native_watch_take(SEXP watch);
RcppExport SEXP _torchmem_native_watch_take(SEXP watchSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< SEXP >::type watch(watchSEXP);
    rcpp_result_gen = Rcpp::wrap(native_watch_take(watch));
    return rcpp_result_gen;
END_RCPP
}
// native_connect_phases
void native_connect_phases(bool on);
RcppExport SEXP _torchmem_native_connect_phases(SEXP onSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< bool >::type on(onSEXP);
    native_connect_phases(on);
    return R_NilValue;
END_RCPP
}
// native_phase
Rcpp::String native_phase();
RcppExport SEXP _torchmem_native_phase() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_phase());
    return rcpp_result_gen;
END_RCPP
}
// native_take_phase_peaks
Rcpp::NumericVector native_take_phase_peaks(const std::string& device);
RcppExport SEXP _torchmem_native_take_phase_peaks(SEXP deviceSEXP) {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    rcpp_result_gen = Rcpp::wrap(native_take_phase_peaks(device));
    return rcpp_result_gen;
END_RCPP
}
// native_start_trace
void native_start_trace(const std::string& device, double minor_every, double full_every, double ceiling);
RcppExport SEXP _torchmem_native_start_trace(SEXP deviceSEXP, SEXP minor_everySEXP, SEXP full_everySEXP, SEXP ceilingSEXP) {
BEGIN_RCPP
    Rcpp::traits::input_parameter< const std::string& >::type device(deviceSEXP);
    Rcpp::traits::input_parameter< double >::type minor_every(minor_everySEXP);
    Rcpp::traits::input_parameter< double >::type full_every(full_everySEXP);
    Rcpp::traits::input_parameter< double >::type ceiling(ceilingSEXP);
    native_start_trace(device, minor_every, full_every, ceiling);
    return R_NilValue;
END_RCPP
}
// native_trace_length
double native_trace_length();
RcppExport SEXP _torchmem_native_trace_length() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_trace_length());
    return rcpp_result_gen;
END_RCPP
}
// native_stop_trace
Rcpp::List native_stop_trace();
RcppExport SEXP _torchmem_native_stop_trace() {
BEGIN_RCPP
    Rcpp::RObject rcpp_result_gen;
    rcpp_result_gen = Rcpp::wrap(native_stop_trace());
    return rcpp_result_gen;
END_RCPP
}

static const R_CallMethodDef CallEntries[] = {
    {"_torchmem_native_watch_tensors", (DL_FUNC) &_torchmem_native_watch_tensors, 1},
    {"_torchmem_native_changed_tensors", (DL_FUNC) &_torchmem_native_changed_tensors, 2},
    {"_torchmem_native_stand_ins", (DL_FUNC) &_torchmem_native_stand_ins, 1},
    {"_torchmem_native_snapshots", (DL_FUNC) &_torchmem_native_snapshots, 1},
    {"_torchmem_native_tensor_facts", (DL_FUNC) &_torchmem_native_tensor_facts, 1},
    {"_torchmem_native_nodes", (DL_FUNC) &_torchmem_native_nodes, 1},
    {"_torchmem_native_ends_reached", (DL_FUNC) &_torchmem_native_ends_reached, 2},
    {"_torchmem_native_fingerprints", (DL_FUNC) &_torchmem_native_fingerprints, 1},
    {"_torchmem_native_placement", (DL_FUNC) &_torchmem_native_placement, 1},
    {"_torchmem_native_lantern_convlstm", (DL_FUNC) &_torchmem_native_lantern_convlstm, 4},
    {"_torchmem_native_lantern_cell", (DL_FUNC) &_torchmem_native_lantern_cell, 3},
    {"_torchmem_native_allocate", (DL_FUNC) &_torchmem_native_allocate, 1},
    {"_torchmem_native_free", (DL_FUNC) &_torchmem_native_free, 1},
    {"_torchmem_native_connect_census", (DL_FUNC) &_torchmem_native_connect_census, 1},
    {"_torchmem_native_census_request", (DL_FUNC) &_torchmem_native_census_request, 0},
    {"_torchmem_native_answer_census", (DL_FUNC) &_torchmem_native_answer_census, 1},
    {"_torchmem_native_begin_checkpoint", (DL_FUNC) &_torchmem_native_begin_checkpoint, 0},
    {"_torchmem_native_end_checkpoint", (DL_FUNC) &_torchmem_native_end_checkpoint, 0},
    {"_torchmem_native_convlstm", (DL_FUNC) &_torchmem_native_convlstm, 4},
    {"_torchmem_native_convlstm_cell", (DL_FUNC) &_torchmem_native_convlstm_cell, 3},
    {"_torchmem_native_start_spilling", (DL_FUNC) &_torchmem_native_start_spilling, 2},
    {"_torchmem_native_stop_spilling", (DL_FUNC) &_torchmem_native_stop_spilling, 0},
    {"_torchmem_native_introduce", (DL_FUNC) &_torchmem_native_introduce, 2},
    {"_torchmem_native_spill_all", (DL_FUNC) &_torchmem_native_spill_all, 1},
    {"_torchmem_native_take_page_uses", (DL_FUNC) &_torchmem_native_take_page_uses, 1},
    {"_torchmem_native_census", (DL_FUNC) &_torchmem_native_census, 5},
    {"_torchmem_native_bind_lantern", (DL_FUNC) &_torchmem_native_bind_lantern, 1},
    {"_torchmem_native_instruction_sets", (DL_FUNC) &_torchmem_native_instruction_sets, 0},
    {"_torchmem_native_threads", (DL_FUNC) &_torchmem_native_threads, 1},
    {"_torchmem_native_kernel_threads", (DL_FUNC) &_torchmem_native_kernel_threads, 1},
    {"_torchmem_native_is_forked", (DL_FUNC) &_torchmem_native_is_forked, 0},
    {"_torchmem_native_note_earlier_fork", (DL_FUNC) &_torchmem_native_note_earlier_fork, 0},
    {"_torchmem_native_set_up_cuda", (DL_FUNC) &_torchmem_native_set_up_cuda, 3},
    {"_torchmem_native_try_nvrtc", (DL_FUNC) &_torchmem_native_try_nvrtc, 0},
    {"_torchmem_native_cuda_notices", (DL_FUNC) &_torchmem_native_cuda_notices, 0},
    {"_torchmem_native_cuda_choices", (DL_FUNC) &_torchmem_native_cuda_choices, 0},
    {"_torchmem_native_dry_run", (DL_FUNC) &_torchmem_native_dry_run, 3},
    {"_torchmem_native_start_meter", (DL_FUNC) &_torchmem_native_start_meter, 3},
    {"_torchmem_native_stop_meter", (DL_FUNC) &_torchmem_native_stop_meter, 0},
    {"_torchmem_native_trainer", (DL_FUNC) &_torchmem_native_trainer, 4},
    {"_torchmem_native_trainer_evaluate", (DL_FUNC) &_torchmem_native_trainer_evaluate, 3},
    {"_torchmem_native_trainer_differentiate", (DL_FUNC) &_torchmem_native_trainer_differentiate, 5},
    {"_torchmem_native_trainer_update", (DL_FUNC) &_torchmem_native_trainer_update, 3},
    {"_torchmem_native_trainer_is_finite", (DL_FUNC) &_torchmem_native_trainer_is_finite, 1},
    {"_torchmem_native_trainer_gradients", (DL_FUNC) &_torchmem_native_trainer_gradients, 1},
    {"_torchmem_native_trainer_set_gradients", (DL_FUNC) &_torchmem_native_trainer_set_gradients, 2},
    {"_torchmem_native_trainer_weights", (DL_FUNC) &_torchmem_native_trainer_weights, 1},
    {"_torchmem_native_trainer_state", (DL_FUNC) &_torchmem_native_trainer_state, 1},
    {"_torchmem_native_trainer_keep", (DL_FUNC) &_torchmem_native_trainer_keep, 1},
    {"_torchmem_native_trainer_kept", (DL_FUNC) &_torchmem_native_trainer_kept, 1},
    {"_torchmem_native_trainer_free", (DL_FUNC) &_torchmem_native_trainer_free, 1},
    {"_torchmem_native_forecast", (DL_FUNC) &_torchmem_native_forecast, 4},
    {"_torchmem_native_roll_out", (DL_FUNC) &_torchmem_native_roll_out, 5},
    {"_torchmem_native_view_values", (DL_FUNC) &_torchmem_native_view_values, 1},
    {"_torchmem_native_point_losses", (DL_FUNC) &_torchmem_native_point_losses, 4},
    {"_torchmem_native_holdings", (DL_FUNC) &_torchmem_native_holdings, 3},
    {"_torchmem_native_open_journal", (DL_FUNC) &_torchmem_native_open_journal, 2},
    {"_torchmem_native_close_journal", (DL_FUNC) &_torchmem_native_close_journal, 0},
    {"_torchmem_native_journal_note", (DL_FUNC) &_torchmem_native_journal_note, 3},
    {"_torchmem_native_journal_trouble", (DL_FUNC) &_torchmem_native_journal_trouble, 0},
    {"_torchmem_native_connect", (DL_FUNC) &_torchmem_native_connect, 1},
    {"_torchmem_native_request_vector", (DL_FUNC) &_torchmem_native_request_vector, 2},
    {"_torchmem_native_collect_between_calls", (DL_FUNC) &_torchmem_native_collect_between_calls, 1},
    {"_torchmem_native_disconnect", (DL_FUNC) &_torchmem_native_disconnect, 0},
    {"_torchmem_native_set_managing", (DL_FUNC) &_torchmem_native_set_managing, 1},
    {"_torchmem_native_set_budget", (DL_FUNC) &_torchmem_native_set_budget, 1},
    {"_torchmem_native_default_budget", (DL_FUNC) &_torchmem_native_default_budget, 0},
    {"_torchmem_native_goal", (DL_FUNC) &_torchmem_native_goal, 1},
    {"_torchmem_native_set_limit", (DL_FUNC) &_torchmem_native_set_limit, 2},
    {"_torchmem_native_host_collected", (DL_FUNC) &_torchmem_native_host_collected, 1},
    {"_torchmem_native_collect", (DL_FUNC) &_torchmem_native_collect, 1},
    {"_torchmem_native_device", (DL_FUNC) &_torchmem_native_device, 1},
    {"_torchmem_native_devices", (DL_FUNC) &_torchmem_native_devices, 0},
    {"_torchmem_native_stats", (DL_FUNC) &_torchmem_native_stats, 1},
    {"_torchmem_native_reset_peak", (DL_FUNC) &_torchmem_native_reset_peak, 1},
    {"_torchmem_native_release", (DL_FUNC) &_torchmem_native_release, 1},
    {"_torchmem_native_mark_step", (DL_FUNC) &_torchmem_native_mark_step, 0},
    {"_torchmem_native_begin_pieces", (DL_FUNC) &_torchmem_native_begin_pieces, 0},
    {"_torchmem_native_end_pieces", (DL_FUNC) &_torchmem_native_end_pieces, 1},
    {"_torchmem_native_sample_requests", (DL_FUNC) &_torchmem_native_sample_requests, 0},
    {"_torchmem_native_begin_pass", (DL_FUNC) &_torchmem_native_begin_pass, 0},
    {"_torchmem_native_end_pass", (DL_FUNC) &_torchmem_native_end_pass, 1},
    {"_torchmem_native_close_epoch", (DL_FUNC) &_torchmem_native_close_epoch, 1},
    {"_torchmem_native_steps", (DL_FUNC) &_torchmem_native_steps, 2},
    {"_torchmem_native_clear_log", (DL_FUNC) &_torchmem_native_clear_log, 0},
    {"_torchmem_native_set_aside", (DL_FUNC) &_torchmem_native_set_aside, 1},
    {"_torchmem_native_watch", (DL_FUNC) &_torchmem_native_watch, 1},
    {"_torchmem_native_watch_take", (DL_FUNC) &_torchmem_native_watch_take, 1},
    {"_torchmem_native_connect_phases", (DL_FUNC) &_torchmem_native_connect_phases, 1},
    {"_torchmem_native_phase", (DL_FUNC) &_torchmem_native_phase, 0},
    {"_torchmem_native_take_phase_peaks", (DL_FUNC) &_torchmem_native_take_phase_peaks, 1},
    {"_torchmem_native_start_trace", (DL_FUNC) &_torchmem_native_start_trace, 4},
    {"_torchmem_native_trace_length", (DL_FUNC) &_torchmem_native_trace_length, 0},
    {"_torchmem_native_stop_trace", (DL_FUNC) &_torchmem_native_stop_trace, 0},
    {NULL, NULL, 0}
};

RcppExport void R_init_torchmem(DllInfo *dll) {
    R_registerRoutines(dll, NULL, CallEntries, NULL, NULL);
    R_useDynamicSymbols(dll, FALSE);
}
