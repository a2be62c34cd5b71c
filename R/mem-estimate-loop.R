# The memory of a whole loop, from that of its step.
#
# A `plan` says how the loop runs: list(shape, optimizer, spill, recompute). Inference has no optimizer.

# Functions of a plan and a limit, on which the op's choice of memory mode and workspaces depends.
loop_model <- function(model, example, step_at, collects_between_steps) {
  sizes <- new.env(parent = emptyenv())
  fixed <- function(plan) {
    trains <- !is.null(plan$optimizer)
    rlang::env_cache(sizes, plan$optimizer %||% "none", fixed_sizes(model, plan$optimizer, training = trains))
  }
  held <- function(plan) {
    c(fixed(plan)[c("parameters", "gradients", "optimizer")], input = example$bytes(plan$shape))
  }
  # What stays on the device, and what the update needs beside that.
  lasting <- function(plan) {
    if (isFALSE(plan$spill)) {
      return(c(base = sum(held(plan)), update = fixed(plan)[["least_update"]]))
    }
    rlang::env_cache(sizes, paste("spilling", plan$optimizer), {
      update <- if (!is.null(plan$optimizer)) spilling_update_bytes(model, plan$optimizer)
      c(base = unmovable_bytes(model, plan$optimizer), update = max(update, 0))
    })
  }
  need <- function(plan, limit) {
    base <- lasting(plan)[["base"]]
    step <- step_at(plan$shape, plan$spill, c("auto", if (plan$recompute) "store"), room = limit - base)
    base + max(step[["live"]], lasting(plan)[["update"]])
  }
  list(
    need = need,
    # No trial has to run for a plan that is too large without its step.
    fits = function(plan, limit, spare = 0) {
      sum(lasting(plan)) <= (1 - spare) * limit && need(plan, limit) <= (1 - spare) * limit
    },
    least_limit = function(plan, budget) {
      limit <- if (need(plan, budget) > budget) budget else 0
      while ((needed <- ceiling(need(plan, limit))) > limit) {
        limit <- needed
      }
      limit
    },
    parts = function(plan, limit) {
      base <- sum(held(plan))
      step <- step_at(plan$shape, room = limit - base)
      peak <- managed_peak(base, fixed(plan), step, collects_between_steps) - base
      activations <- min(step[[if (is.null(plan$optimizer)) "live" else "activations"]], peak)
      c(held(plan), activations = activations, temporaries = peak - activations)
    }
  )
}

# Nothing smaller moves.
smallest_spilled <- 4096

# What an update needs where tensors can spill. Its operations take the weight, and up to two values for each.
spilling_update_bytes <- function(model, optimizer) {
  (2 + (optimizer_sizes[[optimizer]][["temporaries"]] > 0)) * largest_trainable_bytes(model)
}

# The weights that are too small to spill, with their gradients and state.
unmovable_bytes <- function(model, optimizer) {
  is_small <- function(tensor) tensor_bytes(list(tensor)) < smallest_spilled
  small <- Filter(is_small, c(model$parameters, model$buffers))
  copies <- if (is.null(optimizer)) 0 else 1 + optimizer_sizes[[optimizer]][["state"]]
  tensor_bytes(small) + copies * trainable_bytes(small)
}

# The manager holds a loop under its goal. It also collects between steps, once garbage fills half of the room
# that the goal leaves, so a step that makes little garbage stays below that.
managed_peak <- function(base, fixed, step, collects_between_steps) {
  live <- base + max(step[["live"]], fixed[["least_update"]])
  goal <- native_goal(live)
  if (!collects_between_steps) {
    return(goal)
  }
  garbage <- max(step[["garbage"]] + fixed[["update"]], 1)
  carried <- garbage * floor((goal - live) / 2 / garbage)
  max(live, min(goal, base + carried + max(step[["peak"]], garbage)))
}
