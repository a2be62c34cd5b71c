# Whether a loss is a mean over its samples, as mem_microbatch() assumes when it weights the pieces.

most_checked_samples <- 8
# Over twice bfloat16's rounding.
gradient_tolerance <- 0.01

# Holds the gradient of one parameter on a few samples against the mean of those on their two halves.
# A loss that draws random numbers repeats its draws only on batches of one shape. There, with halves A and B,
# the gradients on AB and BA must add up to those on AA and BB.
check_mean_over_samples <- function(parts, dim, size, loss_fn, parameters, watched, instances, call) {
  saved <- save_side_effects(instances)
  withr::defer(undo_side_effects(saved))
  lapply(instances, function(instance) instance$train(FALSE))
  # With the others frozen, autograd keeps little, so two samples fit where training has room for one.
  frozen <- Filter(function(parameter) parameter$is_leaf, parameters[-watched])
  withr::defer(lapply(frozen, function(parameter) parameter$requires_grad_(TRUE)))
  lapply(frozen, function(parameter) parameter$requires_grad_(FALSE))

  gradient_on <- function(rows) {
    set_random_state(saved$random)
    pick <- function(tensor, along) {
      tensor$index_select(along, torch::torch_tensor(as.integer(rows), device = tensor$device))
    }
    loss <- loss_fn(parts$rebuild(Map(pick, parts$tensors, dim)))
    found <- if (loss$requires_grad) safe_autograd_grad(loss$sum(), parameters[watched], allow_unused = TRUE)[[1]]
    if (is_defined(found)) found$to_dense()$to(dtype = torch::torch_float32()) else 0
  }
  rows <- spread_over(parts$tensors[[1]]$size(dim[[1]]), 2 * max(min(size, most_checked_samples) %/% 2, 1))
  a <- utils::head(rows, length(rows) / 2)
  b <- utils::tail(rows, length(rows) / 2)
  found <- or_out_of_memory({
    whole <- gradient_on(rows)
    if (has_drawn_since(saved$random)) {
      list((whole + gradient_on(c(b, a))) / 2, gradient_on(c(a, a)), gradient_on(c(b, b)))
    } else {
      list(whole, gradient_on(a), gradient_on(b))
    }
  })
  if (inherits(found, "error")) {
    return(warn_of_unchecked_loss("there was no room to run it on {length(rows)} samples"))
  }
  norm <- function(x) if (is_tensor(x)) x$norm()$item() else abs(x)
  gap <- norm(found[[1]] - (found[[2]] + found[[3]]) / 2)
  # A half that has nothing to count has a mean of 0 / 0.
  if (is.finite(norm(found[[1]])) && !isTRUE(gap <= gradient_tolerance * (norm(found[[2]]) + norm(found[[3]])) / 2)) {
    abort_input(
      c(
        "{.arg loss_fn} is not a mean over the samples, so its pieces would not add up to the batch's gradient.",
        i = "With {.code ignore_index}, class weights or a mask, give what it divides by as {.arg denominator}.",
        i = "A loss that compares samples with each other cannot be split."
      ),
      call = call
    )
  }
}

warn_of_unchecked_loss <- function(reason, env = caller_env()) {
  cli::cli_warn(
    c(
      paste0("Could not check that {.arg loss_fn} is a mean over the samples: ", reason, "."),
      i = "With a {.arg denominator}, such as the piece's number of samples, it needs no check."
    ),
    class = "torchmem_warning_unchecked_loss",
    .envir = env
  )
}

has_drawn_since <- function(state) {
  now <- random_state()
  same_tensors <- Map(function(a, b) a$equal(b), split_tensors(state)$tensors, split_tensors(now)$tensors)
  !identical(state$r, now$r) || !all(unlist(same_tensors))
}
