# Whether an estimate fits, and the least change that would make it fit.
# R/mem-estimate-loop.R says what a `plan` is.

# What a card keeps from its tensors. These are allowances, and were not measured.
context_allowance <- 512 * 2^20
workspace_allowance <- 0.1

# The part of the budget that a change must leave free, for the error of the estimate.
spare_part <- 0.05

# list(budget, place), where `place` completes "It fits". The budget is Inf for a device that is not here.
find_budget <- function(budget, card, device, call = caller_env()) {
  if (!is.null(card)) {
    budget <- floor(card * (1 - workspace_allowance) - context_allowance)
    if (budget < 1) {
      abort_input("{.arg card} must have room beside CUDA's context, but is {format_bytes(card)}.", call = call)
    }
    return(list(budget = budget, place = paste("on a card of", format_bytes(card))))
  }
  if (!is.null(budget)) {
    return(list(budget = budget, place = paste("in", format_bytes(budget))))
  }
  budget <- memory_room(device)
  list(budget = budget, place = paste("in the", format_bytes(budget), "that tensors can now have on", device))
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

largest_size <- function(plan, dim, fits) {
  largest_fitting(function(size) {
    plan$shape[[dim]] <- size
    fits(plan)
  })
}

# The first plan that `fits`, or NULL. Changes that leave the results alone are tried first, and together before
# any that does not. `can` says which are open: list(recompute, spill, dim, stride).
least_change <- function(plan, fits, can) {
  state <- vapply(optimizer_sizes, `[[`, 0, "state")
  lighter <- Filter(function(name) state[[name]] < state[[plan$optimizer %||% "sgd"]], c("momentum", "sgd"))
  changes <- expand.grid(
    recompute = c(FALSE, if (can$recompute) TRUE),
    batch = c(FALSE, TRUE),
    spill = c(FALSE, if (can$spill) TRUE),
    optimizer = c(NA, lighter),
    length = c(FALSE, if (!is.na(can$dim)) TRUE),
    stringsAsFactors = FALSE
  )
  for (row in seq_len(nrow(changes))[-1]) {
    changed <- apply_change(plan, changes[row, ], fits, can)
    if (all(changed$shape > 0) && fits(changed)) {
      return(changed)
    }
  }
}

apply_change <- function(plan, change, fits, can) {
  plan$recompute <- change$recompute
  if (change$spill) {
    plan$spill <- TRUE
  }
  if (!is.na(change$optimizer)) {
    plan$optimizer <- change$optimizer
  }
  if (change$length) {
    plan$shape[[1]] <- 1
    length <- min(largest_size(plan, can$dim, fits) %/% can$stride * can$stride, plan$shape[[can$dim]])
    plan$shape[[can$dim]] <- length
  } else if (change$batch) {
    plan$shape[[1]] <- min(largest_size(plan, 1, fits), plan$shape[[1]])
  }
  plan
}

# `x` is the estimate, and `floor` what no change can save.
conclude <- function(x, plan, place, floor) {
  needed <- format(x$least_limit)
  if (is.null(x$budget)) {
    return(paste0("Its tensors need ", needed, ". Give the size of a card as `card` to see whether it fits."))
  }
  if (x$fits) {
    is_close <- x$least_limit > (1 - spare_part) * as.double(x$budget)
    return(paste0(
      "It fits ",
      place,
      if (is_close) ", but only just: the estimate may be off by more than is left",
      ".",
      if (x$spilled > 0) paste0(" Spilling has to move out ", format(x$spilled), " or more in each step."),
      if (x$peak > x$budget && x$device == "cpu") " mem_manage() needs that `limit` to stay within it."
    ))
  }
  verdict <- if (!is.null(x$card) && x$least_limit <= x$card) {
    paste0("It may not fit ", place, ", as its tensors need ", needed, " and leave less than is allowed for.")
  } else {
    paste0("It does not fit ", place, ", as it needs ", needed, ".")
  }
  paste(verdict, if (is.null(x$change)) no_change_text(plan, floor, x$budget) else change_text(plan, x$change))
}

change_text <- function(plan, change) {
  cut <- setdiff(which(change$shape != plan$shape), 1)
  is_batch_cut <- change$shape[[1]] < plan$shape[[1]]
  changes <- c(
    if (change$recompute) 'memory = "recompute" in nn_convlstm()',
    if (is_batch_cut) sprintf("a batch of %.0f", change$shape[[1]]),
    if (!identical(change$spill, plan$spill)) "mem_manage(spill = TRUE)",
    if (!identical(change$optimizer, plan$optimizer)) {
      c(momentum = "SGD with momentum as the optimizer", sgd = "plain SGD as the optimizer")[[change$optimizer]]
    },
    if (length(cut) > 0) paste("input cut to", shape_text(change$shape))
  )
  paste0(
    "The least change that fits is ",
    cli::ansi_collapse(changes),
    ", which needs ",
    format(change$least_limit),
    ".",
    if (is_batch_cut && !is.null(plan$optimizer)) " mem_microbatch() can take a larger batch in such pieces."
  )
}

no_change_text <- function(plan, floor, budget) {
  trains <- !is.null(plan$optimizer)
  paste0(
    "No change of batch",
    if (trains) " or optimizer",
    " is enough",
    if (floor > budget) {
      paste0(": the weights", if (trains) " and their gradients", " alone take ", format_bytes(floor))
    },
    if (floor > budget) ". It takes a smaller model" else ". It takes smaller samples or a smaller model",
    if (trains) ", or more frozen weights",
    "."
  )
}

# What the figures rest on, where that is not the device itself.
estimate_notes <- function(x) {
  c(
    if (!is.null(x$measured_on) && x$measured_on != x$device) {
      paste0("The trials ran on ", x$measured_on, ", whose operations save and copy somewhat different tensors.")
    },
    if (!is.null(x$card)) {
      paste0(
        "Allowed for, and not measured: ",
        format_bytes(context_allowance),
        " for CUDA's context, and ",
        100 * workspace_allowance,
        "% of the card for rounding and workspaces. That leaves ",
        format(x$budget),
        " for tensors."
      )
    } else if (startsWith(x$device, "cuda")) {
      "These are the tensors alone. CUDA's context, rounding and workspaces take more."
    }
  )
}
