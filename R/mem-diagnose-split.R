# What a diagnosis says from a census: what held the memory, where the loop was, and the remedies.

split_labels <- c(
  weights = "weights",
  gradients = "gradients",
  optimizer = "optimizer state",
  activations = "activations",
  other = "other tensors",
  garbage = "garbage"
)

training_phases <- c("forward", "backward", "update")

phase_words <- c(
  setup = "while an object was being made",
  forward = "in the forward pass",
  backward = "in the backward pass",
  update = "in the optimizer's update",
  evaluation = "in evaluation"
)

# The census of the run's failure, or else of its peak. NULL unless the report is of the running log.
run_census <- function(report, run) {
  about <- attr(report, "about")
  if (!identical(about$log, the$log$id)) {
    return(NULL)
  }
  kept <- the$log$censuses[[about$device]]
  census <- if (is.null(run$failure)) kept$peak else kept$failure
  is_reported <- isTRUE(census$passes <= about$step_count) &&
    (is.null(run$failure) || identical(census$size, run$failure$refused))
  if (is_reported) {
    split <- split_census(census, least_between_steps(run, census))
    replace(
      census,
      c("split", "activations", "most_live"),
      list(split, split[["activations"]], kept$most_live)
    )
  }
}

# The sizes of `split_labels`, which add up to what was allocated. `between_steps` is the least that the log shows to
# have been live as a step ended.
split_census <- function(census, between_steps = NA) {
  lasting <- sum(unlist(census[c("weights", "gradients", "optimizer", "held")]))
  passing <- sum(census$activations, census$working, if (!census$is_refused) census$size, na.rm = TRUE)
  unseen <- max(census$allocated - lasting - passing, 0)
  has_stepped <- census$passes > 0 || (census$is_refused && census$phase != "backward")
  state <- min(has_stepped * hidden_state(census), unseen)
  # What is unseen and does not outlast the steps is garbage, or at a failure a graph that is being made.
  rest <- max(unseen - max(state, between_steps - lasting, na.rm = TRUE), 0)
  garbage <- if (census$is_refused) {
    0
  } else if (is.na(census$activations)) {
    NA
  } else {
    rest
  }
  split <- c(
    unlist(census[c("weights", "gradients")]),
    optimizer = census$optimizer + state,
    activations = census$activations + (census$is_refused && isTRUE(census$has_hidden_graph)) * rest,
    other = 0,
    garbage = garbage
  )
  replace(split, "other", max(census$allocated - sum(split, na.rm = TRUE), 0))
}

# What the optimizers whose state cannot be read have once they have made a step.
hidden_state <- function(census) {
  sum(vapply(census$optimizers, function(each) each$is_hidden * each$trains * each$state, 0), na.rm = TRUE)
}

least_between_steps <- function(run, census) {
  steps <- run$steps
  kept <- steps$kept[steps$collections > 0 & steps$step >= census$step - 1]
  if (length(kept) > 0) min(kept) else NA
}

# Where requests are not seen, this is what can be told after the loop: what lasts from step to step.
census_after_loop <- function(device) {
  request <- list(
    device = device,
    size = 0,
    allocated = 0,
    is_refused = FALSE,
    in_backward = FALSE,
    phase = "setup",
    first_node = NA
  )
  census <- take_census(request, sys.nframe())
  c(
    unlist(census[c("weights", "gradients")]),
    optimizer = census$optimizer + hidden_state(census),
    activations = NA,
    other = census$held + census$working,
    garbage = NA
  )
}

# list(split, where, remedies, evidence, advice) for a run whose cause has been found.
explain_split <- function(report, run, census, cause) {
  about <- attr(report, "about")
  if (is.null(census)) {
    return(split_without_census(about, run))
  }
  split <- census$split
  needs <- step_needs(census, split)
  is_short <- cause == "full" || (census$is_refused && cause %in% c("spike", "oversized_request"))
  may_spill <- can_spill(device_type(about$device)) && !is_spilling(run)
  remedies <- rank_remedies(census, needs, run$capacity %||% about$capacity, may_spill)
  faults <- vapply(fault_remedies(census), `[[`, "", "name")
  if (!is_short || census$phase == "setup") {
    remedies <- Filter(function(remedy) all(remedy$name %in% faults), remedies)
  }
  # What only keeps a graph for a moment is no fault worth naming.
  remedies <- Filter(function(remedy) is_short || census$is_refused || remedy$saves >= least_spike, remedies)
  advice <- vapply(remedies, remedy_text, "", census, is_short)
  opening <- if (census$is_refused) "It failed" else with_sizes("A peak of %s came", census$allocated)
  list(
    split = new_split(split),
    where = census[c("step", "phase", "module", "call", "file", "line")],
    remedies = remedy_table(remedies, advice),
    evidence = c(
      place_text(census, opening),
      split_text(split, "Then"),
      if (census$weights == 0) "No module was found, so any weights count among the other tensors.",
      if (is.na(census$activations)) {
        "The graph could not be read, so activations count among the other tensors."
      },
      broadcast_text(census),
      if (is_short && census$phase %in% training_phases && length(faults) == 0) {
        with_sizes("A whole step is estimated to need %s.", total_need(needs))
      }
    ),
    advice = advice,
    is_short = is_short,
    is_enough = any(vapply(remedies, `[[`, TRUE, "fits"))
  )
}

split_without_census <- function(about, run) {
  if (!identical(about$log, the$log$id) || !the$build$has_torch) {
    return(NULL)
  }
  if (!is.null(the$log$census_error)) {
    return(list(evidence = paste("The memory could not be split by kind:", the$log$census_error)))
  }
  if (isTRUE(about$sampled) && !is.null(run$settled)) {
    split <- census_after_loop(about$device)
    unseen <- "This build does not see requests there, so it cannot split the peak itself, or say where that came."
    list(split = new_split(split), evidence = c(split_text(split, "After the loop"), unseen))
  }
}

new_split <- function(split) {
  data.frame(kind = names(split), size = new_bytes(unname(split)))
}

remedy_table <- function(remedies, advice) {
  list2DF(list(
    remedy = vapply(remedies, function(remedy) paste(remedy$name, collapse = "+"), ""),
    saves = new_bytes(round(vapply(remedies, `[[`, 0, "saves"))),
    fits = vapply(remedies, `[[`, TRUE, "fits"),
    parameters = lapply(remedies, `[[`, "parameters"),
    advice = advice
  ))
}

split_text <- function(split, when) {
  split <- split[which(split > 0)]
  if (length(split) > 0) {
    paste0(
      when,
      " there was ",
      cli::ansi_collapse(paste(format_bytes(split), "of", split_labels[names(split)])),
      "."
    )
  }
}

call_words <- function(place) {
  if (!is.na(place$call)) {
    paste0("`", place$call, "`", if (!is.na(place$file)) sprintf(" (%s:%.0f)", place$file, place$line))
  }
}

place_text <- function(census, opening) {
  module <- if (!is.na(census$module)) {
    # Backward knows a module only by its weights.
    sprintf(
      "%s `%s` (%s)",
      if (census$phase == "backward") "near" else "in",
      census$module,
      census$module_class
    )
  }
  has_step <- !census$is_refused && census$phase %in% training_phases
  when <- paste0(phase_words[[census$phase]], if (has_step) sprintf(" of step %.0f", census$step))
  call <- if (!is.na(census$call)) paste("at", call_words(census))
  paste0(opening, " ", paste(c(when, module, call), collapse = ", "), ".")
}

shape_words <- function(shape) {
  paste0("(", paste(sprintf("%.0f", shape), collapse = ", "), ")")
}

broadcast_text <- function(census) {
  broadcast <- census$broadcast
  if (is_broadcast_to_blame(census)) {
    sprintf(
      "%s broadcasts %s and %s to %s, which takes %s.",
      call_words(broadcast) %||% "An operation",
      shape_words(broadcast$shapes[[1]]),
      shape_words(broadcast$shapes[[2]]),
      shape_words(broadcast$result),
      format_bytes(broadcast$size)
    )
  }
}
