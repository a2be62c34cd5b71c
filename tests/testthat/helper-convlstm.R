# The portable build warns that plain operations cannot recompute.
local_quiet_plain_route <- function(frame = parent.frame()) {
  withr::local_options(rlib_warning_verbosity = "quiet", .local_envir = frame)
}

# Between them, these have every option that changes what a layer computes or keeps.
convlstm_cases <- list(
  list(kernel_sizes = list(c(2, 3), 4), dilations = c(2, 1), outputs = "none", bias = FALSE),
  list(kernel_sizes = 3, circular = c(FALSE, TRUE), peephole = TRUE, memory = "store", outputs = "last"),
  list(kernel_sizes = 4, grid_rank = 1, circular = TRUE, dilations = 5, bidirectional = TRUE),
  list(kernel_sizes = 2, grid_rank = 3, peephole = TRUE, bidirectional = TRUE, memory = "recompute")
)

# A model of two layers with those options, and a call of it with states and unsorted lengths.
new_convlstm_case <- function(options, device = "cpu") {
  model <- do.call(nn_convlstm, c(list(2, c(5, 3)), options))$to(device = device)
  torch::with_no_grad(lapply(model$parameters, function(weights) weights$uniform_(-0.3, 0.3)))
  grid <- c(5, 6, 3)[seq_len(options$grid_rank %||% 2)]
  x <- torch::torch_randn(c(3, 4, 2, grid), device = device, requires_grad = TRUE)
  state <- lapply(c(5, 3) * (1 + isTRUE(options$bidirectional)), function(hidden) {
    replicate(2, torch::torch_randn(c(3, hidden, grid), device = device, requires_grad = TRUE))
  })
  list(
    leaves = c(x, unlist(state), model$parameters),
    run = function() model(x, state, lengths = c(2, 4, 1)),
    run_plain = function() plain_convlstm(module_stack(model), x, state, c(2, 4, 1), NULL)
  )
}
