#' Run a step in pieces that fit
#'
#' Replaces `loss <- loss_fn(batch); loss$backward()`. It runs forward and backward
#' on pieces of the batch, and weights each piece's loss by its share, so that the
#' gradients are the whole batch's. When a piece runs out of memory, it is tried
#' again at half the size. Other errors pass through.
#'
#' The gradients are added to those that `parameters` already have, once every
#' piece has succeeded: after an error they are untouched. That takes memory for
#' up to two more copies of the gradients.
#'
#' A mean over something else than samples, such as cross-entropy with `ignore_index` or class weights,
#' or a masked mean, needs its `denominator`. Without one, a batch that is split is checked:
#' `loss_fn` runs three or four more times on a few samples, with `modules` in evaluation mode, and it is
#' an error if their gradient is not the mean of their halves'. You get a warning where that check cannot run.
#'
#' Batch norm takes its statistics from each piece, and dropout draws other masks,
#' so with them the result differs from the whole batch's. You get a warning if lack of
#' memory makes batch norm see smaller pieces than you asked for. A piece that runs out of
#' memory leaves no trace in the random streams, or in the buffers of `modules`. All
#' the pieces count as one step in [mem_report()].
#'
#' @param batch A tensor, or a list of them, which may be nested. Anything else in
#'   the list goes whole to every piece.
#' @param loss_fn A function of a piece of `batch`, which returns the **mean** loss
#'   over its samples, as a tensor of one element.
#' @param parameters The tensors that take gradients, such as `model$parameters`.
#' @param size The number of samples to try first. `NULL` means all.
#' @param dim The batch dimension: one number, or one for each tensor of `batch`.
#' @param modules The module that `loss_fn` runs, or a list of them. `NULL` means
#'   those that `loss_fn` or `parameters` refers to by name. If that misses the owner
#'   of a parameter, a retry gives a warning.
#' @param denominator A function of a piece, which returns what `loss_fn` divides its sum by, such as
#'   `function(piece) (piece$y != pad)$sum()`. `NULL` means the number of samples.
#' @returns The whole batch's loss as a number, invisibly. Its attribute `size` is
#'   the size that fitted: pass that to later calls, and they need not fail first.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' model <- torch::nn_linear(10, 1)
#' batch <- list(x = torch::torch_randn(64, 10), y = torch::torch_randn(64, 1))
#' loss_fn <- function(piece) torch::nnf_mse_loss(model(piece$x), piece$y)
#' print(mem_microbatch(batch, loss_fn, model$parameters, size = 16))
mem_microbatch <- function(
  batch,
  loss_fn,
  parameters,
  size = NULL,
  dim = 1,
  modules = NULL,
  denominator = NULL
) {
  need_torch("`mem_microbatch()`")
  call <- rlang::current_env()
  check_function(loss_fn)
  named <- rlang::enquo(parameters)
  parameters <- trainable(parameters)
  owners <- if (is.null(modules)) {
    c(
      modules_named_in(quote(loss_fn), call),
      modules_named_in(rlang::quo_get_expr(named), rlang::quo_get_env(named))
    )
  } else {
    check_modules(modules)
  }
  instances <- module_instances(owners)
  parts <- split_tensors(batch)
  dim <- check_counts(dim)
  samples <- batch_size(parts$tensors, dim)
  size <- first_size <- min(if (is.null(size)) samples else check_count(size), samples)

  weigh <- function(piece, count) if (is.null(denominator)) count else denominator_of(piece, denominator, call)
  total <- weigh(batch, samples)
  if (total == 0) {
    abort_input("{.arg denominator} must be above 0 for the whole batch.")
  }
  finish_step <- local_one_step()
  sums <- vector("list", length(parameters))
  done <- loss <- 0
  while (done < samples) {
    count <- min(size, samples - done)
    piece <- parts$rebuild(Map(
      function(tensor, along) tensor$narrow(along, done + 1, count),
      parts$tensors,
      dim
    ))
    share <- weigh(piece, count) / total
    if (share == 0) {
      done <- done + count # its own mean would be 0 / 0
      next
    }
    saved <- save_side_effects(instances)
    result <- try_piece(piece, loss_fn, parameters, share, call)
    if (inherits(result, "error")) {
      undo_side_effects(saved)
      if (is.null(modules) && size == first_size) {
        warn_of_unseen_modules(parameters, saved$slots)
      }
      size <- halve_piece(count, result, call)
      next
    }
    sums <- Map(add_gradient, sums, result$gradients)
    loss <- loss + result$loss
    done <- done + count
    result <- NULL
  }
  if (is.null(denominator) && size < samples) {
    if (owns_all(saved$slots, parameters)) {
      # The last parameter that has a gradient is likely to be near the loss, and so cheap to reach.
      watched <- max(which(!vapply(sums, is.null, TRUE)), 1)
      check_mean_over_samples(parts, dim, size, loss_fn, parameters, watched, instances, call)
    } else {
      warn_of_unchecked_loss("the model was not found. Pass it as {.arg modules}")
    }
  }
  if (size < first_size) {
    warn_of_batch_norm(instances, size, first_size)
  }
  suspendInterrupts(commit_gradients(parameters, sums))
  finish_step()
  invisible(structure(loss, size = size))
}

trainable <- function(parameters, call = caller_env()) {
  tensors <- if (is_tensor(parameters)) list(parameters) else parameters
  if (!is.list(tensors) || !all(vapply(tensors, is_tensor, TRUE))) {
    abort_input(
      "{.arg parameters} must be a list of tensors, such as {.code model$parameters}, not {describe(parameters)}.",
      call = call
    )
  }
  tensors <- Filter(function(tensor) tensor$requires_grad, unique(unname(tensors)))
  if (length(tensors) == 0) {
    abort_input("{.arg parameters} must have a tensor that requires a gradient, but has none.", call = call)
  }
  tensors
}

check_modules <- function(modules, call = caller_env()) {
  lapply(if (is.list(modules)) modules else list(modules), check_module, arg = "modules", call = call)
}

denominator_of <- function(piece, denominator, call) {
  value <- check_function(denominator, call = call)(piece)
  value <- if (is_tensor(value) && value$numel() == 1) c(tensor_values(value)) else value
  check_number(value, function(x) is.finite(x) && x >= 0, "a number of 0 or more", "denominator(piece)", call)
}

# Whether the modules with these slots have all of `parameters` that belong to a module.
owns_all <- function(slots, parameters) {
  seen <- addresses_of(split_tensors(lapply(slots, `[[`, "parameters"))$tensors)
  owned <- Filter(function(parameter) inherits(parameter, "nn_parameter"), parameters)
  all(addresses_of(owned) %in% seen)
}

warn_of_unseen_modules <- function(parameters, slots) {
  if (!owns_all(slots, parameters)) {
    cli::cli_warn(
      c(
        "A piece ran out of memory, and batch norm may have counted it: the model was not found.",
        i = "Pass it as {.arg modules}."
      ),
      class = "torchmem_warning_buffers"
    )
  }
}

warn_of_batch_norm <- function(instances, size, first_size) {
  uses_batch <- function(module) {
    inherits(module, "nn_batch_norm_") && (module$training || !module$track_running_stats)
  }
  if (any(vapply(instances, uses_batch, TRUE))) {
    cli::cli_warn(
      c(
        "Memory ran out, so batch norm took its statistics from {size} sample{?s} at a time, not {first_size}.",
        i = "That changes the gradients. Give {.code size = {size}} to accept it, or use {.fn nn_group_norm}."
      ),
      class = "torchmem_warning_batch_norm"
    )
  }
}

batch_size <- function(tensors, dim, call = caller_env()) {
  if (length(tensors) == 0 || !length(dim) %in% c(1, length(tensors))) {
    abort_input(
      paste(
        "{.arg batch} must have tensors, and {.arg dim} one value or one for each:",
        "there are {length(tensors)} and {length(dim)}."
      ),
      call = call
    )
  }
  sizes <- unlist(Map(function(tensor, along) tensor$shape[along], tensors, dim))
  if (anyNA(sizes) || any(sizes != sizes[[1]]) || sizes[[1]] == 0) {
    abort_input(
      "The tensors of {.arg batch} must have the same, positive size along {.arg dim}, not {sizes}.",
      call = call
    )
  }
  sizes[[1]]
}

# list(loss, gradients), or the error if memory ran out.
try_piece <- function(piece, loss_fn, parameters, share, call) {
  or_out_of_memory({
    loss <- loss_fn(piece)
    if (!is_tensor(loss) || loss$numel() != 1 || !loss$requires_grad) {
      abort_input(
        "{.arg loss_fn} must return a tensor of one element that requires a gradient, not {describe(loss)}.",
        call = call
      )
    }
    loss <- loss$sum() * share
    list(gradients = safe_autograd_grad(loss, parameters, allow_unused = TRUE), loss = loss$item())
  })
}

halve_piece <- function(count, error, call) {
  if (count == 1) {
    abort_torchmem(
      "memory",
      c("Even one sample does not fit.", i = "Try {.fn nn_checkpoint} on the model's blocks."),
      parent = error,
      call = call,
      .envir = environment()
    )
  }
  collect_garbage(full = TRUE)
  ceiling(count / 2)
}

add_gradient <- function(sum, gradient) {
  if (!is_defined(gradient)) {
    sum
  } else if (is.null(sum)) {
    # Autograd may hand out one tensor for two parameters, or an expanded one.
    if (gradient$is_sparse()) gradient else gradient$contiguous()$clone()
  } else {
    sum$add_(gradient)
  }
}

# Allocates nothing, so it cannot fail half way.
commit_gradients <- function(parameters, sums) {
  torch::with_no_grad(Map(
    function(parameter, sum) {
      if (!is.null(sum)) {
        if (is_defined(parameter$grad)) parameter$grad$add_(sum) else parameter$set_grad_(sum)
      }
    },
    parameters,
    sums
  ))
}
