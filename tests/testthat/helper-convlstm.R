# The portable build warns that plain operations cannot recompute.
local_quiet_plain_route <- function(frame = parent.frame()) {
  withr::local_options(rlib_warning_verbosity = "quiet", .local_envir = frame)
}

# Between them, these have every option that changes what a layer computes or keeps.
convlstm_cases <- list(
  list(kernel_sizes = list(c(2, 3), 4), dilations = c(2, 1), outputs = "none", bias = FALSE),
  list(kernel_sizes = 3, circular = c(FALSE, TRUE), peephole = TRUE, memory = "store", outputs = "last"),
  list(kernel_sizes = 4, grid_rank = 1, circular = TRUE, dilations = 5, bidirectional = TRUE),
  list(kernel_sizes = 2, grid_rank = 3, peephole = TRUE, bidirectional = TRUE, memory = "recompute"),
  list(kernel_sizes = c(4, 3), strides = list(c(1, 2), 3), circular = c(FALSE, TRUE), cell = "gru"),
  list(kernel_sizes = 2, bidirectional = TRUE, memory = "recompute", cell = "gru")
)

# A model of two layers with those options, and a call of it with states and unsorted lengths.
new_convlstm_case <- function(options, device = "cpu") {
  cell <- cell_of(options)
  model <- do.call(cell$module, c(list(2, c(5, 3)), options[names(options) != "cell"]))$to(device = device)
  torch::with_no_grad(lapply(model$parameters, function(weights) weights$uniform_(-0.3, 0.3)))
  grid <- c(5, 6, 3)[seq_len(options$grid_rank %||% 2)]
  x <- torch::torch_randn(c(3, 4, 2, grid), device = device, requires_grad = TRUE)
  strides <- lapply(model$cell_list$children, function(layer) layer$stride)
  grids <- Reduce(function(grid, stride) ceiling(grid / stride), strides, grid, accumulate = TRUE)[-1]
  new_state <- function(hidden, grid) {
    lapply(cell$state, function(part) torch::torch_randn(c(3, hidden, grid), device = device, requires_grad = TRUE))
  }
  state <- Map(new_state, c(5, 3) * (1 + isTRUE(options$bidirectional)), grids)
  list(
    leaves = c(x, unlist(state), model$parameters),
    run = function() model(x, lapply(state, public_state), lengths = c(2, 4, 1)),
    run_plain = function() plain_convlstm(module_stack(model), x, state, c(2, 4, 1), NULL)
  )
}
