#' Predict the memory of a loop, and whether it fits
#'
#' Answers "what should this use, and does it fit?" before training or inference. It
#' gives the peak of allocated memory in a loop under [mem_manage()], its parts, and
#' the least limit that the loop runs under. It ends with a conclusion: whether the
#' loop fits, and if not, the least change that would.
#'
#' The peak includes the garbage that [mem_manage()] lets stand between its
#' collections. It may be off by some tens of MiB, and the real one is higher where
#' collections are slow, as beside a fast GPU. A limit has all garbage collected in
#' time, so a loop can fit a budget that is below its peak. The least limit is usually
#' right to a few percent. It counts the gradients throughout the step, as
#' `zero_grad()` keeps them by default. A loop that keeps the model's output in a
#' variable needs room for that too.
#'
#' Frozen weights are those that do not require a gradient. They get no gradient and
#' no optimizer state, and the layers before the first that trains keep no
#' activations.
#'
#' The changes are tried in this order, alone and together: `memory = "recompute"` in
#' a ConvLSTM, a smaller batch, spilling, an optimizer with less state, and a shorter
#' sequence or a part of the image. The one that is named leaves 5% of the budget free.
#' To see what [nn_checkpoint()] would save, wrap the blocks and estimate again.
#'
#' @section How it is found:
#' For [nn_convlstm()] it is arithmetic on the shape, and nothing runs. It assumes a
#' loss on the last layer's final `h`.
#'
#' With a `loss` of your own, and for any other module, it runs small trial steps,
#' which take some seconds. It extrapolates linearly in the batch, and linearly or, as
#' attention needs, quadratically in the length of a sequence. Large images are cut
#' into strips in the same way. No trial is larger than half the real input, unless
#' the batch has under four samples and they are small, or the model takes no smaller
#' ones. Trials need exact figures (see [mem_stats()]), so the portable build has only
#' the arithmetic.
#'
#' Weights, gradients, buffers, random streams and the log are left as they were. It
#' may be called under a limit that has just been hit. The trials are then kept small,
#' and the limit is lifted while they run.
#'
#' @section A card that you do not have:
#' `card = "8 GiB"` asks whether the loop fits a card of that size. The trials run
#' where the model is, and on the CPU they count the CPU's tensors. A card's differ
#' somewhat, most of all in recurrent layers, attention and the scratch space of
#' convolutions.
#'
#' A card also holds what no trial can see. So 512 MiB are allowed for CUDA's context,
#' and a tenth of the card for the allocator's rounding and cuDNN's workspaces. These
#' are round allowances, not measurements, and they leave nothing for a display or
#' another process. To make your own, give what is left for tensors as `budget`, with
#' `device = "cuda"`.
#'
#' @param model An `nn_module`.
#' @param input The shape of a floating-point input; an example tensor, such as token
#'   ids; or a list of the model's arguments. The batch is the first dimension.
#' @param loss A function of the model's output that returns the loss. A second
#'   argument gets `target`, or the input if there is none. `NULL` means a squared
#'   error of the first output, or no loss in inference.
#' @param optimizer `"adam"`, `"adamw"`, `"rmsprop"`, `"adagrad"`, `"momentum"` or `"sgd"`.
#' @param budget The memory that the loop's tensors may take: bytes, or text such as
#'   `"3 GiB"`. `NULL` means the device's limit, or what it has free if that is less.
#' @param ... Must be empty.
#' @param target The labels for `loss`: a tensor, or a list of them, with the batch
#'   first. Trials cut them along with the input.
#' @param training `FALSE` for inference: the model in `eval()` mode, under
#'   [torch::with_no_grad()].
#' @param spill Whether tensors may move out, as in [mem_manage()]. Those of the
#'   largest single operation still have to fit.
#' @param card The size of a GPU, such as `"8 GiB"`, in place of `budget`.
#' @param sequence_dim The dimension of `input` that is a sequence, or `NA` for none.
#'   `NULL` means the second, for a ConvLSTM, for integer input and for input of three
#'   dimensions.
#' @param device The device that the loop will run on, which you need not have: `"cpu"`
#'   or `"cuda"`. `NULL` means the model's, or `"cuda"` with a `card`.
#' @returns A list that prints well, with `$peak`, `$parts`, `$least_limit`, `$method`
#'   and `$conclusion`. Unless the device is absent and has no `budget` or `card`, it
#'   also has these, for a run under the budget:
#'
#' * `$budget` and `$fits`.
#' * `$max_batch` and `$max_length`. Each holds the other size as in `input`, and is 0
#'   when nothing fits.
#' * `$spilled`, the least that spilling has to move out.
#' * `$change`, if it does not fit and a change would: the `shape`, `optimizer`, `spill`
#'   and `recompute` to use, and the `least_limit` with them.
#' @seealso [mem_profile()], which measures a real step by module.
#' @export
#' @examplesIf torchmem_sitrep()$build == "full"
#' model <- nn_convlstm(1, c(64, 1), 3, memory = "store")
#' mem_estimate(model, c(1000, 5, 1, 24, 24), card = "4 GiB")
#' mem_estimate(model, c(1, 5, 1, 1024, 1024), budget = "3 GiB", training = FALSE)
mem_estimate <- function(
  model,
  input,
  loss = NULL,
  optimizer = "adam",
  budget = NULL,
  ...,
  target = NULL,
  training = TRUE,
  spill = FALSE,
  card = NULL,
  sequence_dim = NULL,
  device = NULL
) {
  call <- rlang::current_env()
  check_no_dots(...)
  need_torch("`mem_estimate()`")
  check_module(model)
  check_flag(training)
  check_estimate_spill(spill)
  budget <- if (!is.null(budget)) check_size(budget)
  card <- if (!is.null(card)) check_size(card)
  device <- estimate_device(device, model, card, budget)
  room <- find_budget(budget, card, device)
  if (training) {
    optimizer <- check_optimizer(optimizer, model)
  }
  example <- new_example(input, model, target)
  along <- resolve_sequence_dim(sequence_dim, example, model)

  is_arithmetic <- is.null(loss) && has_dry_run(model)
  if (is_arithmetic) {
    step <- list(dim = along, is_image = FALSE, at = convlstm_step_model(model, device, training, call))
  } else {
    objective <- new_objective(model, loss, example, training = training)
    trials <- local_trials(model, training = training)
    step <- trial_step_model(model, example, objective, along, trials, call)
  }

  plan <- list(shape = example$shape, optimizer = if (training) optimizer, spill = spill, recompute = FALSE)
  loop <- loop_model(model, example, step$at, collects_between_steps = training || is_arithmetic)
  parts <- loop$parts(plan, room$budget)
  result <- list(
    peak = new_bytes(sum(parts)),
    parts = new_bytes(parts),
    least_limit = new_bytes(loop$least_limit(plan, room$budget)),
    shape = example$shape,
    training = training,
    device = device,
    method = if (is_arithmetic) "arithmetic" else "trials"
  )
  result$measured_on <- if (!is_arithmetic) trials$name
  result$card <- if (!is.null(card)) new_bytes(card)
  if (is.finite(room$budget)) {
    result <- c(result, judge_budget(model, plan, loop, step, room$budget))
  }
  result$conclusion <- conclude(result, plan, room$place, sum(parts[c("parameters", "gradients")]))
  structure(result, class = "torchmem_estimate")
}

check_estimate_spill <- function(spill, call = caller_env()) {
  if (is.list(check_spill(spill %||% NA, call)) && !the$build$cpu_allocator) {
    abort_build("{.arg spill} must be FALSE, as this build cannot spill.", call = call)
  }
}

estimate_device <- function(device, model, card, budget, call = caller_env()) {
  own <- device_name(first_parameter(model, call)$device, call)
  if (is.null(card)) {
    return(device_name(device %||% own, call))
  }
  if (!is.null(budget)) {
    abort_input("Give either {.arg budget} or {.arg card}, not both.", call = call)
  }
  device <- device_name(device %||% if (startsWith(own, "cuda")) own else "cuda", call)
  if (!startsWith(device, "cuda")) {
    abort_input('With a {.arg card}, {.arg device} must be "cuda", not {.val {device}}.', call = call)
  }
  device
}

resolve_sequence_dim <- function(sequence_dim, example, model, call = caller_env()) {
  rank <- length(example$shape)
  if (is.null(sequence_dim)) {
    is_sequence <- inherits(model, stack_classes) || rank == 3 || (rank > 1 && !example$is_float)
    return(if (is_sequence) 2 else NA)
  }
  if (rlang::is_na(sequence_dim)) NA else as.double(check_count(sequence_dim, 2, rank, call = call))
}

judge_budget <- function(model, plan, loop, step, budget) {
  fits <- function(plan) loop$fits(plan, budget)
  verdict <- list(
    budget = new_bytes(budget),
    fits = fits(plan),
    max_batch = largest_size(plan, 1, fits),
    max_length = if (is.na(step$dim) || step$is_image) NA else largest_size(plan, step$dim, fits),
    spilled = new_bytes(
      if (isFALSE(plan$spill)) 0 else max(loop$need(replace(plan, "spill", FALSE), budget) - budget, 0)
    )
  )
  if (!verdict$fits) {
    trains <- !is.null(plan$optimizer)
    can <- list(
      recompute = trains && any(vapply(convlstms_in(model), \(convlstm) convlstm$memory == "store", TRUE)),
      spill = isFALSE(plan$spill) && the$build$cpu_allocator,
      dim = step$dim,
      stride = if (step$is_image) image_stride else 1
    )
    change <- least_change(plan, function(plan) loop$fits(plan, budget, spare_part), can)
    if (!is.null(change)) {
      verdict$change <- c(change, list(least_limit = new_bytes(loop$least_limit(change, budget))))
    }
  }
  verdict
}

#' @export
print.torchmem_estimate <- function(x, ...) {
  writeLines(c(
    sprintf(
      "Estimated peak%s on %s for input %s: %s (by %s)",
      if (isFALSE(x$training)) " of inference" else "",
      x$device,
      shape_text(x$shape),
      format(x$peak),
      x$method
    ),
    format_sizes(x$parts[x$parts > 0]),
    paste("Least limit that it runs under:", format(x$least_limit)),
    if (!is.null(x$budget)) sprintf("Largest batch that fits: %.0f", x$max_batch),
    if (isTRUE(x$max_length >= 0)) sprintf("Longest sequence that fits: %.0f", x$max_length),
    strwrap(c(estimate_notes(x), x$conclusion), min(getOption("width"), 100))
  ))
  invisible(x)
}
