#' Show where one step's memory goes
#'
#' Runs a training step on the whole of `input`, a few times, and follows its memory as
#' a managed loop would have it. It prints the peak by module, split into parameters,
#' gradients, optimizer state, activations and temporaries, and `plot()` draws the
#' step's timeline. Weights, gradients, buffers, random streams and the log are left as
#' they were. If the step does not fit the limit or the device, the figures are
#' extrapolated from smaller ones, as in [mem_estimate()], and a message says so.
#' It needs exact figures (see [mem_stats()]), which the portable build lacks.
#'
#' A module's activations are what it leaves allocated when it returns, its output
#' included. Its temporaries are its share of the garbage that stands at the peak. The
#' row `(model)` has the rest: the model's own operations, the input, the loss, and the
#' workspace of the backward pass. Optimizer state is worked out, not measured.
#'
#' @section The timeline:
#' It has the level at each request for memory in forward, backward and the update, stacked by kind.
#'
#' | Kind | What it is |
#' |---|---|
#' | `weights` | Parameters and buffers. |
#' | `gradients`, `optimizer` | Gradients and the optimizer's state, as they are from the second step on. |
#' | `activations` | What forward leaves allocated for backward, which frees it. |
#' | `other` | The other live tensors: the input, workspace, and the results and gradients that are being passed on. |
#' | `garbage` | What R has dropped and not yet collected. |
#'
#' The line between activations and other tensors can be off by the tensor that is being passed on. In forward and
#' the update, a tensor that R has only just dropped may still count among the others. Garbage is collected where the
#' manager would collect it if time were no object, and forward and the update start with none. The update is that
#' of a real optimizer, on copies of the weights.
#'
#' A loop whose steps make little garbage is not collected after each of them. It peaks higher than one step does, by
#' the garbage of earlier steps, which [mem_estimate()] includes.
#'
#' @inheritParams mem_estimate
#' @param ... Must be empty; or, for `plot()`, arguments of [graphics::barplot()].
#' @param depth How many levels of modules get rows of their own. A row leaves out
#'   what the rows of its children have. Each call of such a module costs two full
#'   collections, so lower it for a model that calls its layers hundreds of times.
#' @returns A data frame with a row for each module, whose `total` column adds up to
#'   the peak. Its attribute `timeline` is a data frame with a row for each request:
#'   its `phase`, its `module`, the size that was `requested`, and the six kinds.
#' @export
#' @examplesIf torchmem_sitrep()$build == "full"
#' model <- torch::nn_sequential(
#'   torch::nn_linear(100, 2000), torch::nn_relu(), torch::nn_linear(2000, 1)
#' )
#' profile <- mem_profile(model, c(1000, 100))
#' profile
#' plot(profile)
#' plot(profile, type = "modules")
mem_profile <- function(model, input, loss = NULL, ..., target = NULL, optimizer = "adam", depth = 2) {
  check_no_dots(...)
  need_torch("`mem_profile()`")
  check_module(model)
  fixed <- fixed_sizes(model, optimizer)
  example <- new_example(input, model, target)
  objective <- new_objective(model, loss, example)
  modules <- list_modules(model, check_count(depth, min = 0))
  device <- local_trials(model)

  input_bytes <- example$bytes(example$shape)
  held <- sum(fixed[c("parameters", "gradients", "optimizer")], input_bytes)
  # How far over `held` the manager lets a loop go whose step has so much live.
  ceiling_for <- function(live) native_goal(held + max(live, fixed[["least_update"]])) - held
  measured <- profile_step(model, modules, example, objective, device, ceiling_for)
  step <- measured$step
  update <- or_out_of_memory(update_timeline(model, optimizer, device, ceiling_for(step[["live"]])))
  if (inherits(update, "error")) {
    cli::cli_inform("There is no room to try the optimizer's update, so the profile leaves it out.")
    update <- NULL
  }
  timeline <- new_timeline(rbind(measured$timeline, update), fixed, input_bytes)
  temporaries <- max(timeline_peak(timeline)$bytes - held - step[["activations"]], 0)

  weights <- module_weights(modules, model)
  rows <- data.frame(
    parameters = with_remainder(weights$all, fixed[["parameters"]]),
    gradients = with_remainder(weights$trainable, fixed[["gradients"]]),
    optimizer = with_remainder(
      weights$trainable * fixed[["optimizer"]] / fixed[["gradients"]],
      fixed[["optimizer"]]
    ),
    activations = with_remainder(
      step[startsWith(names(step), "left")],
      step[["activations"]] + input_bytes
    ),
    temporaries = with_remainder(step[startsWith(names(step), "dropped")], temporaries)
  )
  rows$total <- rowSums(rows)
  rows[] <- lapply(rows, new_bytes)
  structure(
    cbind(module = c(names(modules), "(model)"), rows),
    timeline = structure(timeline, is_extrapolated = measured$is_extrapolated),
    class = c("torchmem_profile", "data.frame")
  )
}

# list(step, timeline) for the whole example, where `step` is what measure_modules() gives.
profile_step <- function(model, modules, example, objective, device, ceiling_for, call = caller_env()) {
  measure_whole <- function() {
    batch <- example$make(example$shape)
    # The first step may set up what later ones reuse.
    objective(batch)$backward()
    step <- measure_modules(modules, objective, batch, device)
    list(step = step, timeline = step_timeline(modules, objective, batch, device, ceiling_for(step[["live"]])))
  }
  along <- resolve_sequence_dim(NULL, example, model)
  is_shrinkable <- can_shrink(example, along)
  whole <- or_out_of_memory(
    if (is_shrinkable && is.finite(device$limit)) {
      with_mem_manage(measure_whole(), device$limit, device$name, reset = FALSE)
    } else {
      measure_whole()
    }
  )
  if (!inherits(whole, "error")) {
    return(whole)
  }
  if (!is_shrinkable) {
    abort_no_room(whole, device, call)
  }

  largest <- rlang::env(live = -Inf)
  measure_trial <- function(batch, ...) {
    trial <- measure_modules(modules, objective, batch, device)
    if (trial[["live"]] > largest$live) {
      rlang::env_bind(largest, live = trial[["live"]], batch = batch)
    }
    trial
  }
  step <- extrapolate_trials(model, example, objective, along, device, call, measure_trial)(example$shape)
  ceiling <- ceiling_for(step[["live"]]) * max(largest$live, 1) / max(step[["live"]], 1)
  timeline <- step_timeline(modules, objective, largest$batch, device, ceiling)
  cli::cli_inform("The whole step does not fit, so its figures are extrapolated from smaller ones.")
  timeline <- scale_timeline(timeline, step[["activations"]], step[["live"]])
  list(step = step, timeline = timeline, is_extrapolated = TRUE)
}

# The parts, and what is left of `total`. Parts that overshoot it are scaled down.
with_remainder <- function(parts, total) {
  parts <- pmax(unname(parts), 0)
  parts <- floor(parts * min(total / sum(parts), 1, na.rm = TRUE))
  c(parts, total - sum(parts))
}

# list(parent, name, module) for each descendant, under its dotted path, parents first.
list_modules <- function(parent, depth, prefix = "") {
  found <- list()
  children <- if (depth > 0) parent$children
  for (name in names(children)) {
    path <- paste0(prefix, name)
    found[[path]] <- list(parent = parent, name = name, module = children[[name]])
    found <- c(found, list_modules(children[[name]], depth - 1, paste0(path, ".")))
  }
  found
}

# The weights of each module, less those of the listed modules below it. A shared one counts once.
module_weights <- function(modules, model) {
  unclaimed <- c(model$parameters, model$buffers)
  sizes <- matrix(0, length(modules), 2)
  for (i in rev(seq_along(modules))) {
    own <- c(modules[[i]]$module$parameters, modules[[i]]$module$buffers)
    claimed <- vapply(unclaimed, function(tensor) any(vapply(own, identical, TRUE, tensor)), TRUE)
    sizes[i, ] <- c(tensor_bytes(unclaimed[claimed]), trainable_bytes(unclaimed[claimed]))
    unclaimed <- unclaimed[!claimed]
  }
  list(all = sizes[, 1], trainable = sizes[, 2])
}

# The modules whose calls count towards one row. A list or a dict is never called itself, so it stands for those
# of its children that have no row.
callees_of <- function(path, modules, entry = modules[[path]]) {
  if (!inherits(entry$module, c("nn_module_list", "nn_module_dict"))) {
    return(list(entry))
  }
  children <- list_modules(entry$module, 1, paste0(path, "."))
  unlisted <- setdiff(names(children), names(modules))
  unlist(lapply(unlisted, function(child) callees_of(child, modules, children[[child]])), recursive = FALSE)
}

# What measure_live() gives, and what each module has `left` allocated and has `dropped`.
measure_modules <- function(modules, objective, batch, device) {
  books <- rlang::env(
    left = numeric(length(modules)),
    garbage = numeric(length(modules)),
    owner = 0,
    level = NA
  )
  # Charges what has happened since the last call to the module that was running, and changes over.
  hand_over <- function(next_owner) {
    before <- allocated_on(device)
    # R turns some minor collections into deeper ones, which would debit this module with what others had left.
    collect_garbage(full = TRUE)
    after <- allocated_on(device)
    owner <- books$owner
    books$left[owner] <- books$left[owner] + after - books$level
    books$garbage[owner] <- books$garbage[owner] + before - after
    books$level <- after
    books$owner <- next_owner
    owner
  }
  live <- with_stand_ins(modules, hand_over, measure_live(objective, batch, device))
  c(live, left = books$left, dropped = books$garbage)
}

# R torch has no module hooks, so each parent has stand-ins for its children while `code` runs. They call
# `hand_over()` with the row that takes over, or 0 for the model, and it returns the row before.
with_stand_ins <- function(modules, hand_over, code) {
  callees <- lapply(seq_along(modules), function(i) {
    lapply(callees_of(names(modules)[[i]], modules), function(entry) c(entry, list(row = i)))
  })
  callees <- unlist(callees, recursive = FALSE)
  withr::defer(
    for (entry in callees) {
      entry$parent$register_module(entry$name, entry$module)
    }
  )
  for (entry in callees) {
    entry$parent$register_module(entry$name, stand_in(entry$module, entry$row, hand_over))
  }
  code
}

stand_in <- function(module, index, hand_over) {
  force(module)
  force(index)
  wrapper <- function(...) {
    list(...) # the arguments are the caller's work
    caller <- hand_over(index)
    on.exit(hand_over(caller))
    module(...)
  }
  disguise_as_module(wrapper, module)
}

#' @export
print.torchmem_profile <- function(x, ...) {
  table <- as.data.frame(x)
  sizes <- vapply(table, inherits, TRUE, "torchmem_bytes")
  if (!identical(unname(sizes), c(FALSE, rep(TRUE, 6)))) {
    return(NextMethod())
  }
  shown <- table[table$total > 0, ]
  lines <- lapply(shown[sizes], function(column) format_bytes(c(as.double(column), sum(as.double(column)))))
  print(data.frame(module = format(c(shown$module, "total")), lines), row.names = FALSE)
  timeline <- attr(x, "timeline")
  if (!is.null(timeline)) {
    writeLines(sprintf("The peak is %s.", timeline_peak(timeline)$text))
    writeLines(sprintf("Without garbage it is %s.", timeline_peak(timeline, with_garbage = FALSE)$text))
  }
  invisible(x)
}

# A part of a profile is not the whole step that the timeline shows.
#' @export
`[.torchmem_profile` <- function(x, ...) {
  attr(x, "timeline") <- NULL
  NextMethod()
}

#' @rdname mem_profile
#' @param x A profile.
#' @param y Not used.
#' @param type `"timeline"`, or `"modules"` for a bar for each row of the table. The default is the timeline, unless
#'   `n` or `...` is given, or `x` is only a part of a profile.
#' @param n The most modules to draw as bars. The smallest of the rest share one.
#' @param main The plot's title.
#' @export
plot.torchmem_profile <- function(x, y, ..., type = NULL, n = 20, main = NULL) {
  if (!all(c("module", names(profile_colours)) %in% names(x))) {
    return(NextMethod())
  }
  timeline <- attr(x, "timeline")
  is_for_bars <- !missing(n) || ...length() > 0
  type <- type %||% if (is_for_bars || is.null(timeline)) "modules" else "timeline"
  type <- check_choice(type, c("timeline", "modules"))
  if (type == "modules") {
    sizes <- do.call(cbind, lapply(x[names(profile_colours)], as.double))
    rownames(sizes) <- x$module
    draw_profile(largest_rows(sizes, check_count(n)), main %||% paste("Peak of", format_bytes(sum(sizes))), ...)
  } else if (is_for_bars) {
    abort_input('{.arg n} and {.arg ...} are for {.code type = "modules"}, not for the timeline.')
  } else if (is.null(timeline)) {
    abort_input("{.arg x} has no timeline. Only a whole profile from this version of {.fn mem_profile} has one.")
  } else {
    note <- if (isTRUE(attr(timeline, "is_extrapolated"))) ", extrapolated"
    draw_timeline(timeline, main %||% paste0("One training step", note))
  }
  invisible(x)
}
