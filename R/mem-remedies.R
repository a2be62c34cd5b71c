# Works out what each remedy would save, and which comes first. It is arithmetic on a census.

# The estimates are rough, so a remedy is said to fit only if it leaves this share of the room free.
spare_room <- 0.05
# One that saves less than this share of the need is not worth offering.
least_saving <- 0.05

# What a whole step needs, by kind. `work` is what one operation needs beside the activations, and `update` what the
# optimizer's does. `fixed_work` is a part that does not shrink with the batch. `split` is from split_census().
step_needs <- function(census, split) {
  optimizers <- function(read) vapply(census$optimizers, read, 0)
  trains <- census$phase != "evaluation"
  is_in_pass <- census$phase %in% c("forward", "backward")
  request <- if (census$is_refused) census$size else 0
  trained <- if (length(census$optimizers) > 0) sum(optimizers(\(each) each$trains)) else census$trainable
  largest_weight <- max(optimizers(\(each) each$largest), 0)
  largest <- max(census$largest, census$forward$largest, if (is_in_pass && request > largest_weight) request)
  activations <- max(split[["activations"]], census$forward$activations, 0, na.rm = TRUE)
  progress <- if (is_open_ended(census)) min(census$progress, 0.5) else census$progress
  update <- trains * max(optimizers(\(each) each$largest * each$temporaries), 0, na.rm = TRUE)
  # Of what no variable was seen to hold, the running operation has a few tensors at most. The rest is there to stay.
  unseen <- max(split[["other"]] - census$held - census$working, 0)
  scratch <- min(unseen, switch(census$phase, update = update, evaluation = 3 * census$size, 3 * largest))
  work <- census$working + scratch + request
  list(
    weights = split[["weights"]],
    gradients = max(split[["gradients"]], trains * trained),
    optimizer = max(
      split[["optimizer"]],
      trains * sum(optimizers(\(each) each$trains * each$state), na.rm = TRUE)
    ),
    held = census$held + unseen - scratch,
    activations = (activations + (census$phase == "forward") * min(request, largest)) / progress,
    work = switch(
      census$phase,
      evaluation = 2 * work,
      update = 2 * largest,
      max(2 * largest, work - largest_weight)
    ),
    fixed_work = trains * largest_weight,
    update = max(update, if (census$phase == "update") work),
    largest = largest
  )
}

# Whether the forward pass uses its weights again and again, so that they do not tell how far it has come.
is_open_ended <- function(census) {
  census$phase == "forward" && isTRUE(census$uses >= 3 || census$has_hidden_graph)
}

total_need <- function(needs) {
  pass <- needs$activations + needs$work + needs$fixed_work
  needs$weights + needs$gradients + needs$optimizer + needs$held + max(pass, needs$update)
}

# `change` takes what step_needs() gives to what it would be afterwards.
new_remedy <- function(name, change, ...) {
  list(name = name, change = change, parameters = list(...))
}

scale_needs <- function(needs, kinds, factor) {
  replace(needs, kinds, lapply(needs[kinds], `*`, factor))
}

# These mend a fault in the code, and so come before all others.
fault_remedies <- function(census) {
  broadcast <- census$broadcast
  c(
    if (is_broadcast_to_blame(census) && is_unintended(broadcast$shapes[[1]], broadcast$shapes[[2]])) {
      shrink <- prod(broadcast$shapes[[1]]) / prod(broadcast$result)
      list(new_remedy(
        "broadcast",
        function(needs) scale_needs(needs, c("activations", "work", "largest"), shrink),
        shapes = broadcast$shapes
      ))
    },
    if (lacks_no_grad(census)) list(no_grad_remedy(census))
  )
}

# Whoever means (n, 1) and (1, n) to broadcast gives them the same rank.
is_unintended <- function(a, b) {
  length(a) != length(b) && prod(a) == prod(b)
}

is_broadcast_to_blame <- function(census) {
  isTRUE(census$broadcast$size >= census$allocated / 8)
}

no_grad_remedy <- function(census) {
  new_remedy("no_grad", function(needs) {
    replace(
      needs,
      c("activations", "gradients", "optimizer", "update"),
      list(0, census$gradients, census$optimizer, 0)
    )
  })
}

has_large_graph <- function(census) {
  # A recurrent layer asks for all that it saves at once.
  graph <- census$activations + (census$is_refused && !is.na(census$module)) * census$size
  census$phase == "forward" && isTRUE(graph >= (census$allocated - census$weights) / 8)
}

# Whether the graph that is being recorded seems to be one that no backward pass will use.
lacks_no_grad <- function(census) {
  was_trained <- census$passes > 0 || census$gradients > 0
  is_inference <- (length(census$optimizers) == 0 && !census$mentions_backward) ||
    (census$is_named_as_inference && (was_trained || !census$mentions_backward)) ||
    (was_trained && isTRUE(census$uses >= 3))
  has_large_graph(census) && (census$is_in_eval_mode || (is_inference && !census$is_training_site))
}

# From here on, remedies are listed by how little they change, and the forms of each from the mildest.

# All that stays is one operation, with a weight and its gradient, or with the update's three values for a weight.
spill_remedy <- function(census) {
  new_remedy("spill", function(needs) {
    needs[c("weights", "gradients", "optimizer", "held", "activations")] <- list(0)
    needs$work <- max(needs$work, 3 * needs$largest)
    needs$fixed_work <- needs$fixed_work + census$largest_weight
    replace(needs, "update", (census$phase != "evaluation") * 3 * census$largest_weight)
  })
}

activation_remedies <- function(census) {
  batch <- c(stats::na.omit(c(census$batch, census$forward$batch)), NA)[[1]]
  shares <- if (is.na(batch)) {
    2^-(1:4)
  } else {
    unique(ceiling(batch / 2^seq_len(ceiling(log2(max(batch, 1)))))) / batch
  }
  smaller <- function(name, gradients) {
    lapply(shares, function(share) {
      change <- function(needs) {
        needs$fixed_work <- needs$fixed_work + gradients * needs$gradients
        scale_needs(needs, c("activations", "work", "largest"), share)
      }
      new_remedy(name, change, size = round(share * batch), batch_share = share)
    })
  }
  if (census$phase == "evaluation") {
    return(smaller("smaller_batch", 0))
  }
  blocks <- census$forward$blocks %||% census$blocks
  c(
    if (!lacks_no_grad(census)) smaller("microbatch", 2),
    if (!is.null(blocks)) {
      # Each block keeps its input, which is taken to be a third of what it saves unless it was seen.
      change <- function(needs) {
        block <- needs$activations * blocks$share / blocks$count
        kept <- blocks$count * (if (is.na(blocks$input)) block / 3 else blocks$input) + block
        replace(needs, "activations", needs$activations * (1 - blocks$share) + kept)
      }
      list(new_remedy("checkpoint", change, module = blocks$path, class = blocks$class, count = blocks$count))
    },
    smaller("smaller_batch", 0)
  )
}

lasting_remedies <- function(census) {
  trained <- sum(vapply(census$optimizers, `[[`, 0, "trains"))
  lighter <- function(name) {
    sizes <- optimizer_sizes[[name]]
    largest <- max(vapply(census$optimizers, `[[`, 0, "largest"))
    change <- function(needs) {
      replace(
        needs,
        c("optimizer", "update"),
        list(sizes[["state"]] * trained, sizes[["temporaries"]] * largest)
      )
    }
    new_remedy("optimizer", change, optimizer = paste0("optim_", name))
  }
  freeze <- function(share) {
    new_remedy(
      "freeze",
      function(needs) scale_needs(needs, c("gradients", "optimizer"), 1 - share),
      frozen_share = share
    )
  }
  variable <- census$largest_held
  c(
    if (length(variable) > 0) {
      change <- function(needs) replace(needs, "held", needs$held - variable[[1]])
      list(new_remedy("release", change, variable = names(variable)))
    },
    if (census$phase != "evaluation") {
      c(if (trained > 0) lapply(c("rmsprop", "sgd"), lighter), lapply(c(0.5, 0.75, 0.9), freeze))
    }
  )
}

both_remedies <- function(first, second) {
  list(
    name = c(first$name, second$name),
    change = function(needs) second$change(first$change(needs)),
    parameters = c(first$parameters, second$parameters),
    parts = list(first, second)
  )
}

# The remedies for a step that has `room`, best first, each with what it `saves` and whether the step then `fits`.
rank_remedies <- function(census, needs, room, can_spill) {
  need <- total_need(needs)
  # Nothing tells how large the layers are that evaluation has yet to reach, and small batches cost it little.
  if (census$phase == "evaluation") {
    room <- room - max(room - (need - needs$work), 0) * 3 / 4
  }
  judge <- function(remedies) {
    remedies <- lapply(remedies, function(remedy) {
      left <- total_need(remedy$change(needs))
      c(remedy, list(saves = need - left, fits = left <= (1 - spare_room) * room))
    })
    Filter(function(remedy) remedy$saves >= least_saving * need, remedies)
  }
  faults <- judge(fault_remedies(census))
  # What a wrong shape has made large tells nothing about the step as it was meant.
  if (length(faults) > 0 && faults[[1]]$name == "broadcast") {
    return(faults)
  }
  fitting <- function(remedies) Filter(function(remedy) remedy$fits, remedies)
  # The mildest form that fits, or else the strongest.
  best_forms <- function(remedies) {
    names <- vapply(remedies, `[[`, "", "name")
    lapply(unique(names), function(name) {
      c(fitting(remedies[names == name]), rev(remedies[names == name]))[[1]]
    })
  }
  for_activations <- activation_remedies(census)
  spill <- if (can_spill) list(spill_remedy(census))
  lasting <- lasting_remedies(census)
  singles <- best_forms(judge(c(spill, for_activations, lasting)))
  pair <- if (length(fitting(singles)) == 0) {
    pairs <- unlist(lapply(for_activations, function(second) lapply(c(spill, lasting), both_remedies, second)), FALSE)
    utils::head(fitting(judge(pairs)), 1)
  }
  too_little <- Filter(function(remedy) !remedy$fits, singles)
  c(
    faults,
    fitting(singles),
    pair,
    too_little[order(-vapply(too_little, `[[`, 0, "saves"))],
    # Before any backward pass has been seen there, the code may still be inference.
    if (
      length(faults) == 0 && has_large_graph(census) && !census$is_training_site && !census$mentions_backward
    ) {
      judge(list(no_grad_remedy(census)))
    }
  )
}
