# The timeline of one step: what is allocated at each of its requests, by kind.
#
# Each phase runs twice under a trace of its requests. One run collects where the manager would, and gives the
# level. The other collects often, and tells which part of that is live.

timeline_kinds <- c("weights", "gradients", "optimizer", "activations", "other", "garbage")

# The rows of `code`'s requests, with their `level` over `base`.
trace_requests <- function(code, device, base, minor_every = Inf, full_every = Inf, ceiling = Inf) {
  native_start_trace(device$name, minor_every, full_every, base + ceiling)
  on.exit(native_stop_trace())
  force(code)
  requests <- list2DF(native_stop_trace())
  requests$level <- requests$level - base
  requests
}

# Adds the `live` level to the rows of an earlier run of `code`. A full collection is some twenty times slower
# than a minor one, so there are few, and at least `full_gap` requested bytes lie between them.
with_live_level <- function(rows, code, device, base, full_gap) {
  requested <- sum(rows$size)
  live <- trace_requests(code, device, base, requested / 48, max(requested / 8, full_gap))$level
  # A model may not repeat its requests exactly.
  matched <- c(0, live)[1 + ceiling(seq_len(nrow(rows)) * length(live) / nrow(rows))]
  rows$live <- pmin(matched, rows$level)
  rows
}

settled_level <- function(device) {
  collect_garbage(full = TRUE)
  allocated_on(device)
}

# Forward and backward on `batch`, with garbage collected at `ceiling` bytes over the level before.
step_timeline <- function(modules, objective, batch, device, ceiling) {
  force(batch)
  base <- settled_level(device)
  calls <- rlang::env(owner = 0, owners = 0, starts = 0)
  hand_over <- function(next_owner) {
    calls$owners[[length(calls$owners) + 1]] <- next_owner
    calls$starts[[length(calls$starts) + 1]] <- native_trace_length()
    rlang::env_poke(calls, "owner", next_owner)
  }
  loss <- NULL
  forward <- with_stand_ins(
    modules,
    hand_over,
    trace_requests(loss <- objective(batch), device, base, ceiling = ceiling)
  )
  owners <- calls$owners[findInterval(seq_len(nrow(forward)) - 1, calls$starts)]
  backward <- trace_requests(loss$backward(), device, base, ceiling = ceiling)
  forward$module <- c("(model)", names(modules))[owners + 1]
  # An operation makes its node and then its requests. The nodes that add up a weight's gradient have no number, and
  # the first request, for the loss's own gradient, has no node.
  made_by <- findInterval(backward$node, forward$node) + 1
  is_numbered <- made_by <= nrow(forward) & seq_along(made_by) > 1
  backward$module <- c("(model)", forward$module[made_by[is_numbered]])[cumsum(is_numbered) + 1]

  loss <- NULL
  base <- settled_level(device)
  forward <- with_live_level(forward, loss <- objective(batch), device, base, full_gap = 2^20)
  kept <- settled_level(device) - base
  backward <- with_live_level(backward, loss$backward(), device, base, full_gap = Inf)
  # Activations are what stays until forward has ended, and backward only ever frees them.
  forward$activations <- pmin(rev(cummin(rev(forward$live))), kept)
  backward$activations <- pmin(cummin(backward$live - backward$size), kept)
  rbind(timeline_rows(forward, "forward"), timeline_rows(backward, "backward"))
}

timeline_rows <- function(rows, phase) {
  activations <- pmax(rows$activations, 0)
  live <- pmax(rows$live, activations)
  data.frame(
    phase = rep(phase, nrow(rows)),
    module = rows$module,
    requested = rows$size,
    activations = activations,
    other = live - activations,
    garbage = pmax(rows$level - live, 0)
  )
}

# A real optimizer's update, of copies of the weights.
update_timeline <- function(model, optimizer, device, ceiling) {
  copies <- lapply(Filter(function(weights) weights$requires_grad, model$parameters), function(weights) {
    copy <- torch::torch_zeros_like(weights)$detach()$requires_grad_()
    copy$set_grad_(weights$grad)
    copy
  })
  optimizer <- switch(
    optimizer,
    momentum = torch::optim_sgd(copies, lr = 0.01, momentum = 0.9),
    getExportedValue("torch", paste0("optim_", optimizer))(copies, lr = 0.01)
  )
  # The first update makes the state.
  optimizer$step()
  rows <- trace_requests(optimizer$step(), device, settled_level(device), ceiling = ceiling)
  rows <- with_live_level(rows, optimizer$step(), device, settled_level(device), full_gap = ceiling / 16)
  rows$module <- rep(NA_character_, nrow(rows))
  rows$activations <- numeric(nrow(rows))
  timeline_rows(rows, "update")
}

# The rows of a smaller trial, scaled to the `activations` of the whole step and the `live` peak of its backward.
scale_timeline <- function(rows, activations, live) {
  trial_live <- rows$activations + rows$other
  factor <- live / max(trial_live[rows$phase == "backward"], 1)
  rows$activations <- pmin(rows$activations * activations / max(rows$activations, 1), trial_live * factor)
  rows$other <- trial_live * factor - rows$activations
  rows[c("requested", "garbage")] <- rows[c("requested", "garbage")] * factor
  rows
}

# Adds what is there throughout the step.
new_timeline <- function(rows, fixed, input) {
  rows[c("weights", "gradients", "optimizer")] <- as.list(fixed[c("parameters", "gradients", "optimizer")])
  rows$other <- rows$other + input
  sizes <- c("requested", timeline_kinds)
  rows[sizes] <- lapply(rows[sizes], function(column) new_bytes(round(column)))
  rows[c("phase", "module", sizes)]
}

# A matrix of bytes, with the running sum of the kinds in each row.
stacked_levels <- function(timeline) {
  sizes <- do.call(cbind, lapply(timeline[timeline_kinds], as.double))
  sizes %*% upper.tri(diag(ncol(sizes)), diag = TRUE)
}

# The highest row, with garbage or without: list(row, bytes, text).
timeline_peak <- function(timeline, with_garbage = TRUE) {
  levels <- stacked_levels(timeline)[, length(timeline_kinds) - !with_garbage]
  row <- which.max(levels)
  module <- timeline$module[[row]]
  phase <- timeline$phase[[row]]
  place <- if (phase == "update") "the update" else paste0(phase, if (module != "(model)") paste(" of module", module))
  list(row = row, bytes = levels[[row]], text = paste0(format_bytes(levels[[row]]), ", in ", place))
}
