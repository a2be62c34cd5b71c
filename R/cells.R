# The kinds of cell. Their equations for the fused op are in src/core/kernels/cells.

# `step(from_x, from_h, state, parts)` is the cell in plain torch operations, for what the op cannot run. It takes each
# gate's two convolutions, and returns the next state. plain_step() makes `parts`.
cell_kinds <- list(
  lstm = list(
    module = "nn_convlstm",
    gates = 4,
    state = c("h", "c"),
    bias_key = "conv.bias",
    step = function(from_x, from_h, state, parts) {
      z <- lapply(1:4, function(i) parts$add_bias(from_x[[i]] + from_h[[i]], i))
      gate <- function(i, cell) parts$gate(parts$add_peephole(z[[i]], i, cell))
      cell <- gate(2, state[[2]]) * state[[2]] + gate(1, state[[2]]) * parts$activate(z[[4]])
      list(gate(3, cell) * parts$activate(cell), cell)
    }
  ),
  gru = list(
    module = "nn_convgru",
    gates = 3,
    state = "h",
    bias_key = "bias",
    step = function(from_x, from_h, state, parts) {
      gate <- function(i) parts$gate(parts$add_bias(from_x[[i]] + from_h[[i]], i + 1))
      candidate <- parts$activate(parts$add_bias(from_x[[3]], 1) + gate(1) * parts$add_bias(from_h[[3]], 4))
      list(candidate + gate(2) * (state[[1]] - candidate))
    }
  )
)

# Every cell has a bias for each of the op's four columns.
biases_per_unit <- 4

stack_classes <- unname(vapply(cell_kinds, `[[`, "", "module"))

activations <- list(tanh = function(x) x$tanh(), relu = function(x) x$relu())

gate_activations <- list(
  sigmoid = function(x) x$sigmoid(),
  hard_sigmoid = function(x) torch::nnf_hardtanh(x / 6 + 0.5, 0, 1),
  hard_sigmoid_keras2 = function(x) torch::nnf_hardtanh(x / 5 + 0.5, 0, 1)
)

# The name of the cell of an architecture, or of a layer of new_stack(). An LSTM's architecture has no such field.
cell_name <- function(x) {
  x[["cell"]] %||% "lstm"
}

cell_of <- function(x) {
  cell_kinds[[cell_name(x)]]
}

hidden_size <- function(layer) {
  layer$directions[[1]]$weight$size(1) / cell_of(layer)$gates
}

# A state as users have it: list(h, c), or a GRU's bare h.
public_state <- function(state) {
  if (length(state) == 1) state[[1]] else state
}
