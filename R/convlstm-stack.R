# Runs a stack of layers, by one of three routes:
#
#   native   The builds that link to LibTorch fuse every device and dtype.
#   lantern  The portable build fuses all but float64 on the CPU, and 2-D grids on a GPU.
#   plain    Torch's own operations do what neither can do exactly: see convlstm-plain.R.

choose_route <- function(stack, x, states, call) {
  if (is_tracing()) {
    "plain" # a trace holds only torch's own operations
  } else if (the$build$native_stack) {
    "native"
  } else if (the$build$lantern && lantern_takes(stack, x, states, call)) {
    "lantern"
  } else {
    "plain"
  }
}

lantern_takes <- function(stack, x, states, call) {
  placement <- native_placement(call_tensors(stack, x, states))
  if (placement %in% c("cpu", "card")) {
    check_types(stack, x, states, call)
  }
  switch(
    placement,
    elsewhere = FALSE,
    card = stack$cuda == "fused" || (stack$cuda == "auto" && the$build$cuda_kernels),
    stack$convolution != "aten"
  )
}

call_tensors <- function(stack, x, states) {
  unlist(list(x, states, lapply(stack$layers, `[[`, "directions")), use.names = FALSE)
}

# `states` has what check_state() gives for each layer, or is empty. Returns
# list(outputs, states), or the part of that which `returns` names.
run_stack <- function(stack, x, states, lengths, call, returns = "lists") {
  # This promotes the frames that exist now, so a result that was assigned in one would outlast the next collection.
  native_collect_between_calls(is_grad_enabled)
  returned_part(returns, with_native_errors(call = call, {
    switch(
      choose_route(stack, x, states, call),
      native = native_convlstm(stack, x, states, lengths),
      lantern = native_lantern_convlstm(stack, x, states, lengths),
      plain = plain_convlstm(stack, x, states, lengths, call)
    )
  }))
}

returned_part <- function(returns, result) {
  last <- length(result[[1]])
  switch(
    returns,
    lists = list(result[[1]], lapply(result[[2]], public_state)),
    sequence = result[[1]][[last]],
    last = result[[2]][[last]][[1]]
  )
}

# One step of a stack of one layer. Returns the next state, as a list.
run_cell <- function(stack, x, state, call) {
  with_native_errors(call = call, {
    switch(
      choose_route(stack, x, list(state), call),
      native = native_convlstm_cell(stack, x, state),
      lantern = native_lantern_cell(stack, x, state),
      plain = plain_cell(stack, x, state, call)
    )
  })
}
