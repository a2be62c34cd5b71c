skip_without_torch <- function() {
  testthat::skip_if_not(the$build$has_torch, "R torch's runtime (lantern) is not installed")
}

skip_without_native <- function() {
  testthat::skip_if_not(the$build$linked, "it needs a build that links to LibTorch")
}

skip_unless_portable <- function() {
  testthat::skip_if(the$build$linked, "it needs the portable build")
}

skip_unless_full <- function() {
  skip_without_torch()
  skip_without_native()
}

models <- new.env()
if (the$build$has_torch) {
  sys.source(system.file("examples", "models.R", package = "torchmem"), models)
}

# Tests that loop over these run on a GPU wherever there is one.
test_devices <- c("cpu", if (length(cuda_devices()) > 0) "cuda")

# cuDNN may use TF32, which has ten bits of precision.
float_tolerance <- function(device) if (device == "cuda") 1e-2 else 1e-4

mib <- 2^20

expect_input_error <- function(code, pattern) {
  testthat::expect_error(code, gsub(" ", "\\\\s+", pattern), class = "torchmem_error_input")
}

relative_error <- function(actual, expected) {
  pairs <- lapply(list(actual, expected), function(x) lapply(split_tensors(x)$tensors, tensor_values))
  stopifnot(
    length(pairs[[1]]) > 0,
    identical(unname(lapply(pairs[[1]], dim)), unname(lapply(pairs[[2]], dim)))
  )
  max(unlist(Map(function(a, b) max(abs(a - b)) / max(abs(b), 1e-30), pairs[[1]], pairs[[2]])))
}

expect_close <- function(actual, expected, tolerance = 1e-4) {
  testthat::expect_lte(relative_error(actual, expected), tolerance)
}

# The outputs, and the gradients of a loss on all of them.
with_gradients <- function(outputs, leaves) {
  tensors <- Filter(function(tensor) tensor$requires_grad, split_tensors(outputs)$tensors)
  loss <- Reduce(`+`, Map(function(tensor, i) (tensor * i + 0.3)$sin()$sum(), tensors, seq_along(tensors)))
  list(outputs, torch::autograd_grad(loss, unname(leaves)))
}

# A full collection, and what is then allocated.
live_bytes <- function(device = "cpu") {
  gc()
  as.double(mem_stats(device)$allocated)
}

new_mib <- function(count, ...) torch::torch_empty(count * mib / 4, ...)

train_step <- function(model, optimizer, x) {
  optimizer$zero_grad()
  loss <- split_tensors(model(x))$tensors[[1]]$square()$mean()
  loss$backward()
  optimizer$step()
  loss
}

# A small fit that chooses nothing from its data: a series trains as samples do.
tiny_fit <- function(x = moving_beams(6), ..., hidden_dims = c(3, 1), epochs = 2) {
  given <- or_defaults(list(...), c(sample_defaults, list(season = FALSE, teacher_epochs = min(epochs %/% 2, 10))))
  given$scale <- given$scale %||% !isFALSE(given$season)
  given$head <- given[["head"]] %||% isTRUE(needs_head(or_defaults(given, list(loss = "mse"))))
  quiet_fit(x, !!!given, hidden_dims = hidden_dims, epochs = epochs)
}

quiet_fit <- function(x, ...) {
  suppressMessages(rlang::exec(convlstm_fit, x, ..., progress = FALSE), classes = "torchmem_message_defaults")
}

# A travelling wave, (time, height, width).
wave <- function(steps = 30, height = 5, width = 8) {
  outer(outer(-seq_len(steps), seq_len(height) / 3, "+"), seq_len(width), function(a, b) {
    sin((a + b) * pi / 4) / 2
  })
}

# Runs `code` in a new R process, and returns its value.
in_new_session <- function(code, env = character(), ...) {
  callr::r(
    function(code) eval(code, globalenv()),
    list(substitute(code)),
    env = c(callr::rcmd_safe_env(), TORCH_VERIFY_LOAD = "FALSE", env),
    timeout = 300,
    ...
  )
}

# A module whose result is one tensor, as a trace needs.
holding <- function(inner, run) {
  torch::nn_module(
    initialize = function() self$inner <- inner,
    forward = function(x) run(self$inner, x)
  )()
}

# A trace of `model`, after R has reused the memory of the small vectors that died meanwhile.
aged_trace <- function(model, ...) {
  traced <- torch::jit_trace(model, ..., respect_mode = FALSE)
  gc()
  lapply(c(1, 2, 4, 6, 8, 16), function(length) lapply(1:2e4, function(i) rep(-1e30, length)))
  traced
}
