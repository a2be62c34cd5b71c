# A stack without input. The kernels need a channel, so it runs with one that is zero, and whose weights are zero.

is_decoder_call <- function(stack, x, call) {
  if (is_tensor(x)) {
    return(FALSE)
  }
  first <- stack$layers[[1]]
  if (!is.null(x) || first$directions[[1]]$weight$size(2) != hidden_size(first)) {
    check_tensor(x, call = call)
  }
  TRUE
}

# (batch, 1, grid...), for the batch and the grid of these states.
blank_frame <- function(stack, states, call) {
  weight <- stack$layers[[1]]$directions[[1]]$weight
  if (length(states) == 0 || states[[1]]$dim() != weight$dim() || states[[1]]$size(2) == 0) {
    abort_input(
      "A model without input needs a state of {weight$dim()} dimensions, (batch, hidden, grid...), to run on from.",
      call = call
    )
  }
  torch::torch_zeros_like(states[[1]]$narrow(2, 1, 1), dtype = weight$dtype)$to(device = weight$device)
}

with_blank_channel <- function(stack) {
  stack$layers[[1]]$directions <- lapply(stack$layers[[1]]$directions, function(parameters) {
    weight <- parameters$weight
    parameters$weight <- torch::torch_cat(list(torch::torch_zeros_like(weight$narrow(2, 1, 1)), weight), 2)
    parameters
  })
  stack
}
