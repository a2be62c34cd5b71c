# What a report and a diagnosis say of the tensors that were spilled.

spilled_kinds <- c(
  spilled_weights = "weights",
  spilled_gradients = "gradients",
  spilled_optimizer = "optimizer state",
  spilled_activations = "activations"
)
spill_columns <- c(names(spilled_kinds), "written", "fetched")

# The mean of a step, by column, with the rest as `other`. NULL if nothing moved, or the log is too old to tell what.
spill_traffic <- function(steps) {
  if (all(spill_columns %in% names(steps)) && sum(steps$spilled) > 0) {
    traffic <- colSums(steps[c("spilled", spill_columns)]) / sum(steps$steps)
    c(traffic, other = traffic[["spilled"]] - sum(traffic[names(spilled_kinds)]))
  }
}

spill_text <- function(steps) {
  traffic <- spill_traffic(steps)
  if (is.null(traffic)) {
    return(character())
  }
  labels <- c(spilled_kinds, other = "other tensors")
  labels <- labels[traffic[names(labels)] >= traffic[["spilled"]] / 100]
  paste0(
    with_sizes("In a step, spilling moved out %s on average: ", traffic[["spilled"]]),
    cli::ansi_collapse(paste(format_bytes(traffic[names(labels)]), "of", labels)),
    with_sizes(". It had to write %s of that, and %s came back.", traffic[["written"]], traffic[["fetched"]])
  )
}

# The optimizer's state moves once for each update, however many batches that is for. The weights and their
# gradients move for every batch.
accumulation_advice <- function(steps) {
  traffic <- spill_traffic(steps)
  share <- traffic["spilled_optimizer"] / traffic["spilled"]
  if (isTRUE(share >= 1 / 4)) {
    sprintf(
      paste(
        "Accumulate gradients over more batches before each optimizer$step(). The optimizer's state is %.0f%% of",
        "what moves, and moves once for each update, so four times the batches would move %.0f%% less for each."
      ),
      100 * share,
      75 * share
    )
  }
}
