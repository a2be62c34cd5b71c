# Runs a stack of layers, by one of three routes:
#
#   native   The builds that link to LibTorch fuse every device and dtype.
#   lantern  The portable build fuses float32 on the CPU.
#   plain    Torch's own operations do what neither can do exactly: see convlstm-plain.R.

choose_route <- function(stack, x, states) {
  if (is_tracing()) {
    "plain" # a trace holds only torch's own operations
  } else if (the$build$native_stack) {
    "native"
  } else if (
    the$build$lantern &&
      native_can_fuse(call_tensors(stack, x, states)) &&
      stack$convolution != "aten"
  ) {
    "lantern"
  } else {
    "plain"
  }
}

call_tensors <- function(stack, x, states) {
  unlist(list(x, states, lapply(stack$layers, `[[`, "directions")), use.names = FALSE)
}

# `states` has list(h, c), or an empty list for zeros, for each layer; or it is empty. Returns
# list(outputs, states).
run_stack <- function(stack, x, states, lengths, call) {
  with_native_errors(call = call, {
    switch(
      choose_route(stack, x, states),
      native = native_convlstm(stack, x, states, lengths),
      lantern = native_lantern_convlstm(stack, x, states, lengths),
      plain = plain_convlstm(stack, x, states, lengths, call)
    )
  })
}

# One step of a stack of one layer. Returns list(h, c).
run_cell <- function(stack, x, state, call) {
  with_native_errors(call = call, {
    switch(
      choose_route(stack, x, state),
      native = native_convlstm_cell(stack, x, state),
      lantern = native_lantern_cell(stack, x, state),
      plain = plain_cell(stack, x, state, call)
    )
  })
}
