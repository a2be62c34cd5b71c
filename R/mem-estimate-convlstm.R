# Follows a training step of nn_convlstm() on paper. The core gives each layer's sizes.

# A function of the input's shape that gives c(peak, garbage, activations).
convlstm_step_model <- function(model, device, budget, fixed, call) {
  stack <- module_stack(model, call)
  room <- budget %||% memory_room(device)
  function(shape) {
    layers <- with_native_errors(native_footprints(stack, shape, device == "cpu"), call)
    convlstm_step(layers, stack, room - fixed)
  }
}

# What "auto" would find left on a device, or Inf on one that is not here.
memory_room <- function(device) {
  stats <- tryCatch(mem_stats(device), torchmem_error_input = function(error) NULL)
  min(Inf, as.double(stats$limit), as.double(stats$reserved + stats$free), na.rm = TRUE)
}

# `layers` has, for one direction of each: the sizes of x, y, the final state and the weights, and
# for both memory modes what forward keeps and the workspace of each pass.
convlstm_step <- function(layers, stack, room) {
  count <- length(layers)
  directions <- length(stack$layers[[1]]$directions)
  held <- garbage <- peak <- 0
  saved <- modes <- vector("list", count)
  for (i in seq_len(count)) {
    layer <- layers[[i]]
    stores <- switch(
      stack$memory,
      auto = native_auto_share() * layer$store[["kept"]] <= room - held - garbage,
      stack$memory == "store"
    )
    mode <- modes[[i]] <- if (stores) layer$store else layer$recompute
    returned <- stack$outputs == "all" || (stack$outputs == "last" && i == count)
    output <- directions * layer$y
    passed_on <- if (i == count) {
      0
    } else if (stack$dropout > 0) {
      2 * output
    } else if (returned) {
      0
    } else {
      output
    }
    # With two directions the node keeps its own outputs and the reversed input, and R gets a copy.
    saved[[i]] <- directions *
      mode[["kept"]] +
      if (directions == 2) {
        output + layer$x + passed_on
      } else {
        (!returned) * output + (stack$dropout > 0) * passed_on
      }
    held <- held + saved[[i]]
    garbage <- garbage + directions * layer$state + returned * output
    peak <- max(peak, held + garbage + mode[["forward"]] + (directions - 1) * layer$y)
  }
  activations <- held + if (directions == 1) garbage - sum(vapply(layers, `[[`, 0, "state")) else 0

  for (i in rev(seq_len(count))) {
    layer <- layers[[i]]
    upstream <- if (i == count) directions * layer$state / 2 else (2 * directions - 1) * layer$y
    peak <- max(
      peak,
      held + garbage + upstream + (i > 1) * layer$x + modes[[i]][["backward"]] + layer$weights
    )
    held <- held - saved[[i]]
  }
  c(peak = peak, garbage = garbage, activations = activations)
}
