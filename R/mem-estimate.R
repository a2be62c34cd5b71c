#' Predict the memory of a training loop
#'
#' Answers "what should this use, and does it fit?" before training: the peak of
#' allocated memory in a loop under [mem_manage()], its parts, and the largest batch
#' and sequence length within a budget.
#'
#' For [nn_convlstm()] it is arithmetic on the shape: nothing runs, and `device` may
#' be one that you do not have. It assumes a loss on the last layer's final `h`.
#' With a `loss` of your own, and for any other module, it runs a few small steps
#' and extrapolates: linearly in the batch, and quadratically in the sequence
#' length, as attention needs. No trial is larger than half the real input.
#' Weights, gradients, buffers, random streams and the log are left as they were.
#' Trials need exact figures (see [mem_stats()]), so the portable build has only the
#' arithmetic.
#'
#' The peak includes the garbage that [mem_manage()] lets stand between its
#' collections. A limit has all of it collected in time, so a loop can fit a budget
#' that is below its peak. With a `budget`, the trials therefore also find the least
#' limit that they run under, which takes some seconds. It counts the gradients
#' throughout the step, as `zero_grad()` keeps them by default.
#'
#' It may be called under a limit that has just been hit. The trials are then kept
#' small, and the limit is lifted while they run.
#'
#' A GPU also needs room for CUDA's context, some hundreds of MiB, and for cuDNN's
#' workspace, and where its steps are very short, for up to 128 MiB more of
#' garbage.
#'
#' @param model An `nn_module`.
#' @param input The shape of a floating-point input; an example tensor, such as token
#'   ids; or a list of the model's arguments. The batch is the first dimension.
#' @param loss A function of the model's output that returns the loss. A second
#'   argument gets `target`, or the input if there is none. `NULL` means a squared
#'   error of the first output.
#' @param optimizer `"adam"`, `"adamw"`, `"rmsprop"`, `"adagrad"`, `"momentum"` or `"sgd"`.
#' @param budget The memory to fit in: bytes, or text such as `"3 GiB"`.
#' @param ... Must be empty.
#' @param target The labels for `loss`: a tensor, or a list of them, with the batch
#'   first. Trials cut them along with the input.
#' @param sequence_dim The dimension of `input` that is a sequence, or `NA` for none.
#'   `NULL` means the second, for a ConvLSTM, for integer input and for input of three
#'   dimensions. A batch of 1 or 2 needs one, which may be any that can shrink.
#' @param device For the arithmetic only: `"cpu"` or `"cuda"`. `NULL` means the model's.
#' @returns A list that prints well, with `$peak`, `$parts` and `$method`. With a budget
#'   it also has `$least_limit`, `$fits`, `$max_batch` and `$max_length`, for a run
#'   under that limit. The last two hold the other size as in `input`, and are 0 when
#'   nothing fits.
#' @seealso [mem_profile()], which measures a real step by module.
#' @export
#' @examplesIf torchmem_sitrep()$build == "full"
#' model <- nn_convlstm(1, c(64, 1), 3, memory = "store")
#' mem_estimate(model, c(100, 5, 1, 24, 24), budget = "3 GiB", device = "cuda")
mem_estimate <- function(
  model,
  input,
  loss = NULL,
  optimizer = "adam",
  budget = NULL,
  ...,
  target = NULL,
  sequence_dim = NULL,
  device = NULL
) {
  check_no_dots(...)
  need_torch("`mem_estimate()`")
  check_module(model)
  budget <- if (!is.null(budget)) check_size(budget)
  fixed <- fixed_sizes(model, optimizer)
  example <- new_example(input, model, target)
  along <- resolve_sequence_dim(sequence_dim, example, model)

  is_arithmetic <- inherits(model, "nn_convlstm") && is.null(loss) && is.null(model$.bare_forward)
  if (!is_arithmetic && !is.null(device)) {
    abort_input("Trial steps run where the model is, so {.arg device} must be NULL, not {describe(device)}.")
  }
  device <- device_name(device %||% first_parameter(model)$device, rlang::current_env())
  step <- if (is_arithmetic) {
    convlstm_step_model(model, device, budget, sum(fixed[1:3]), rlang::current_env())
  } else {
    trial_step_model(model, example, new_objective(model, loss, example), along, !is.null(budget))
  }

  parts <- peak_parts(fixed, example$bytes(example$shape), step(example$shape), device)
  result <- list(
    peak = new_bytes(sum(parts)),
    parts = new_bytes(parts),
    shape = example$shape,
    device = device,
    method = if (is_arithmetic) "arithmetic" else "trials"
  )
  if (!is.null(budget)) {
    limit_at <- function(shape) least_limit(fixed, example$bytes(shape), step(shape))
    result <- c(result, judge_budget(budget, limit_at, example$shape, along))
  }
  structure(result, class = "torchmem_estimate")
}

judge_budget <- function(budget, limit_at, shape, along) {
  largest <- function(dim) largest_fitting(function(size) limit_at(replace(shape, dim, size)) <= budget)
  list(
    budget = new_bytes(budget),
    least_limit = new_bytes(limit_at(shape)),
    fits = limit_at(shape) <= budget,
    max_batch = largest(1),
    max_length = if (is.na(along)) NA else largest(along)
  )
}

resolve_sequence_dim <- function(sequence_dim, example, model, call = caller_env()) {
  rank <- length(example$shape)
  if (is.null(sequence_dim)) {
    is_sequence <- inherits(model, "nn_convlstm") || rank == 3 || (rank > 1 && !example$is_float)
    return(if (is_sequence) 2 else NA)
  }
  if (rlang::is_na(sequence_dim)) NA else check_count(sequence_dim, 2, rank, call = call)
}

# The largest size from 0 to 2^24 that `fits`.
largest_fitting <- function(fits) {
  low <- 0
  high <- 1
  while (high <= 2^24 && fits(high)) {
    low <- high
    high <- 2 * high
  }
  while (high - low > 1 && low < 2^24) {
    middle <- (low + high) %/% 2
    if (fits(middle)) low <- middle else high <- middle
  }
  low
}

#' @export
print.torchmem_estimate <- function(x, ...) {
  writeLines(c(
    paste0(
      "Estimated peak on ",
      x$device,
      " for input ",
      shape_text(x$shape),
      ": ",
      format(x$peak),
      " (by ",
      x$method,
      ")"
    ),
    format_sizes(x$parts)
  ))
  if (!is.null(x$budget)) {
    writeLines(c(
      paste0("It ", if (x$fits) "fits" else "does not fit", " in ", format(x$budget), "."),
      if (!is.null(x$least_limit)) paste("  least limit that it runs under:", format(x$least_limit)),
      sprintf("  largest batch: %.0f", x$max_batch),
      if (!is.na(x$max_length)) sprintf("  longest sequence: %.0f", x$max_length)
    ))
  }
  invisible(x)
}
