#' Split one step's peak by module
#'
#' Runs a training step on the whole of `input`, twice, and divides the peak of a
#' managed loop into parameters, gradients, optimizer state, activations and
#' temporaries. Weights, gradients, buffers, random streams and the log are left as
#' they were. If the step does not fit the limit or the device, the figures are
#' extrapolated from smaller ones, as in [mem_estimate()], and a message says so.
#' It needs exact figures (see [mem_stats()]), which the portable build lacks.
#'
#' A module's activations are what it leaves allocated when it returns, its output
#' included. Its temporaries are the garbage that it makes, which R frees only when
#' the step ends. The row `(model)` has the rest: the model's own operations, the
#' input, the loss, and the workspace of the backward pass. Optimizer state is
#' worked out, not measured.
#'
#' @inheritParams mem_estimate
#' @param ... Must be empty; or, for `plot()`, arguments of [graphics::barplot()].
#' @param depth How many levels of modules get rows of their own. A row leaves out
#'   what the rows of its children have.
#' @returns A data frame with a row for each module, whose `total` column adds up to
#'   the peak. `plot()` draws it as bars.
#' @export
#' @examplesIf torchmem_sitrep()$build == "full"
#' model <- torch::nn_sequential(
#'   torch::nn_linear(100, 2000), torch::nn_relu(), torch::nn_linear(2000, 1)
#' )
#' profile <- mem_profile(model, c(1000, 100))
#' profile
#' plot(profile)
mem_profile <- function(model, input, loss = NULL, ..., target = NULL, optimizer = "adam", depth = 2) {
  check_no_dots(...)
  need_torch("`mem_profile()`")
  check_module(model)
  fixed <- fixed_sizes(model, optimizer)
  example <- new_example(input, model, target)
  objective <- new_objective(model, loss, example)
  modules <- list_modules(model, check_count(depth, min = 0))
  device <- local_trials(model)

  step <- profile_step(model, modules, example, objective, device)
  totals <- peak_parts(fixed, example$bytes(example$shape), step, device$name)

  weights <- module_weights(modules, model)
  rows <- data.frame(
    parameters = with_remainder(weights$all, totals[["parameters"]]),
    gradients = with_remainder(weights$trainable, totals[["gradients"]]),
    optimizer = with_remainder(
      weights$trainable * fixed[["optimizer"]] / fixed[["gradients"]],
      totals[["optimizer"]]
    ),
    activations = with_remainder(
      step[startsWith(names(step), "left")],
      totals[["activations"]] + totals[["input"]]
    ),
    temporaries = with_remainder(step[startsWith(names(step), "dropped")], totals[["temporaries"]])
  )
  rows$total <- rowSums(rows)
  rows[] <- lapply(rows, new_bytes)
  structure(cbind(module = c(names(modules), "(model)"), rows), class = c("torchmem_profile", "data.frame"))
}

# What measure_step() and measure_modules() give for the whole example.
profile_step <- function(model, modules, example, objective, device, call = caller_env()) {
  by_module <- function(batch, ...) measure_modules(modules, objective, batch, device)
  measure_whole <- function() {
    batch <- example$make(example$shape)
    c(measure_step(objective, batch, device), by_module(batch))
  }
  along <- resolve_sequence_dim(NULL, example, model)
  is_shrinkable <- can_shrink(example, along)
  step <- or_out_of_memory(
    if (is_shrinkable && is.finite(device$limit)) {
      with_mem_manage(measure_whole(), device$limit, device$name, reset = FALSE)
    } else {
      measure_whole()
    }
  )
  if (!inherits(step, "error")) {
    return(step)
  }
  if (!is_shrinkable) {
    abort_no_room(step, device, call)
  }
  step <- extrapolate_trials(model, example, objective, along, device, call, by_module)(example$shape)
  cli::cli_inform("The whole step does not fit, so its figures are extrapolated from smaller ones.")
  step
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

# R torch has no module hooks, so each parent is given stand-ins for its children for a while.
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
    collect_garbage(full = FALSE)
    after <- allocated_on(device)
    owner <- books$owner
    books$left[owner] <- books$left[owner] + after - books$level
    books$garbage[owner] <- books$garbage[owner] + before - after
    books$level <- after
    books$owner <- next_owner
    owner
  }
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
  live <- measure_live(objective, batch, device)
  c(live, left = books$left, dropped = books$garbage)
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
  invisible(x)
}

#' @rdname mem_profile
#' @param x A profile.
#' @param y Not used.
#' @param n The most modules to draw. The smallest of the rest share a bar.
#' @param main The plot's title.
#' @export
plot.torchmem_profile <- function(x, y, ..., n = 20, main = NULL) {
  if (!all(c("module", names(profile_colours)) %in% names(x))) {
    return(NextMethod())
  }
  sizes <- do.call(cbind, lapply(x[names(profile_colours)], as.double))
  rownames(sizes) <- x$module
  draw_profile(largest_rows(sizes, check_count(n)), main %||% paste("Peak of", format_bytes(sum(sizes))), ...)
  invisible(x)
}
