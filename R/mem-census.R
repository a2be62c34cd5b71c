# A census splits what is allocated at one moment by kind, and says where the loop was. The allocator asks for one at
# a new peak and at a failure, between two lines of someone else's C++. So a census makes no tensor, runs none of the
# user's code, and keeps only numbers and text. docs/internals/diagnosis.md gives the rules.

# A tensor whose hook takes a census. Through it a backward thread reaches R's main thread.
census_hook <- function() {
  tensor <- torch::torch_empty(0, requires_grad = TRUE)
  tensor$register_hook(function(gradient) record_census(own_frames = 3))
  tensor
}

# The last `own_frames` frames are not the loop's. A hook runs in a wrapper of R torch's.
record_census <- function(own_frames = 1) {
  depth <- sys.nframe() - own_frames
  suspendInterrupts(tryCatch(
    log_census(take_census(native_census_request(), depth)),
    # The loop must go on, and the diagnosis reports this.
    error = function(error) the$log$census_error <- conditionMessage(error)
  ))
  NULL
}

# The log keeps each device's last `peak` and `failure`, and what they need to know of the censuses before them.
log_census <- function(census) {
  kept <- the$log$censuses[[census$device]]
  last <- kept$last
  if (identical(last$phase, "forward") && census$passes > last$passes) {
    kept$training_sites <- utils::head(union(kept$training_sites, last$site), 100)
  }
  census$is_training_site <- census$site %in% kept$training_sites
  if (identical(last$step, census$step)) {
    of_forward <- c("batch", "activations", "blocks", "largest")
    census$forward <- if (last$phase == "forward") last[of_forward] else last$forward
  }
  if (isTRUE(is.na(census$blocks$input)) && identical(census$blocks$path, last$blocks$path)) {
    census$blocks$input <- last$blocks$input
  }
  census$broadcast <- census$broadcast %||% last$broadcast
  seen <- census[c("weights", "gradients", "optimizer", "activations", "held", "working")]
  kept$most_live <- max(kept$most_live, sum(unlist(seen), na.rm = TRUE))
  kept$last <- census
  kept[[if (census$is_refused) "failure" else "peak"]] <- census
  the$log$censuses[[census$device]] <- kept
  if (census$is_refused) {
    halfway <- if (census$phase == "update") "The update stopped halfway, so some weights may have changed already."
    native_answer_census(paste(c(place_text(census, "It happened"), broadcast_text(census), halfway), collapse = "\n"))
  }
}

# The most autograd nodes that an ordinary operation makes.
longest_operation <- 16

# `request` is as native_census_request() gives it, and `depth` the number of the loop's frames.
take_census <- function(request, depth) {
  stack <- read_stack(depth)
  found <- search_stack(depth, thorough = request$is_refused)
  modules <- module_table(found, stack$modules)
  optimizers <- lapply(found$optimizers, optimizer_parts)
  trained <- unlist(lapply(optimizers, `[[`, "weights"))
  weights <- c(modules$weights, trained)
  state <- Filter(is_tensor_pointer, c(unlist(lapply(optimizers, `[[`, "state")), found$state))
  counted <- native_census(
    as.list(weights),
    as.list(state),
    found$tensors,
    request$device,
    request$first_node
  )
  by_weight <- counted$weights
  by_weight$module <- c(modules$owners, rep(NA, length(trained)))
  by_weight$is_trainable <- vapply(weights, requires_gradient, TRUE)

  phase <- request$phase %||% census_phase(request, stack)
  passes <- native_stats(request$device)[["steps"]]
  running <- match(stack$modules, modules$address)
  at <- if (phase == "backward") module_in_backward(by_weight, request$node) else running[1]
  root <- utils::tail(c(NA_integer_, running), 1)
  is_inner <- found$frames >= stack$root_frame
  held <- tapply(counted$others[!is_inner], found$names[!is_inner], sum)
  c(
    request[c("device", "size", "allocated", "is_refused")],
    stack[c("call", "file", "line", "site", "batch", "is_named_as_inference", "mentions_backward")],
    list(
      phase = phase,
      passes = passes,
      step = if (phase == "update") max(passes, 1) else passes + 1,
      module = modules$path[at],
      module_class = modules$class[at],
      is_in_eval_mode = isFALSE(modules$is_training[root]),
      weights = sum(by_weight$size),
      largest_weight = max(by_weight$size, 0),
      gradients = sum(by_weight$gradient),
      optimizer = sum(counted$optimizer),
      activations = counted$activations,
      # One call of a layer such as nn_gru() makes a long graph, which R cannot reach until it returns.
      has_hidden_graph = phase == "forward" &&
        !is.na(at) &&
        request$node - max(counted$newest_node, request$first_node) > longest_operation,
      largest = counted$largest,
      held = sum(counted$others[!is_inner]),
      largest_held = c(held[which.max(held)]),
      working = sum(counted$others[is_inner]),
      trainable = sum(by_weight$size[by_weight$is_trainable]),
      optimizers = Map(optimizer_record, found$optimizers, optimizers, request$device),
      uses = stats::median(by_weight$uses[by_weight$uses > 0]),
      progress = if (phase == "forward") forward_progress(by_weight, modules, root) else 1,
      blocks = repeated_blocks(
        by_weight,
        modules,
        counted$activations,
        stats::setNames(stack$input_sizes, running)
      ),
      broadcast = find_broadcast(stack, request)
    )
  )
}

census_phase <- function(request, stack) {
  if (request$in_backward) {
    "backward"
  } else if (stack$is_initializing) {
    "setup"
  } else {
    native_phase()
  }
}

# The modules that were found and all of their descendants, parents first, with their `weights` and the `owners` of
# those. A `running` one that has a variable comes first, so that it gives its children their paths.
module_table <- function(found, running) {
  rows <- list()
  seen <- new.env(parent = emptyenv())
  add <- function(instance, path, parent) {
    address <- rlang::obj_address(instance)
    if (!exists(address, seen)) {
      assign(address, TRUE, seen)
      parts <- module_parts(instance)
      row <- length(rows) + 1
      rows[[row]] <<- list(
        address = address,
        path = path,
        class = oldClass(instance)[[1]],
        parent = parent,
        is_training = parts$is_training,
        is_checkpoint = !is.null(.subset2(instance, ".bare_forward")),
        weights = Filter(is_tensor_pointer, parts$weights)
      )
      names <- names(parts$children)
      links <- ifelse(grepl("^[0-9]+$", names), paste0("[[", seq_along(names), "]]"), paste0("$", names))
      for (i in which(lengths(parts$children) > 0)) {
        add(module_instance(parts$children[[i]]), paste0(path, links[[i]]), row)
      }
    }
  }
  is_nameless <- vapply(found$modules, function(module) module$rank == 0, TRUE)
  for (module in found$modules[order(is_nameless, match(names(found$modules), rev(running)))]) {
    add(module$instance, module$name, 0)
  }
  types <- list(address = "", path = "", class = "", parent = 0, is_training = TRUE, is_checkpoint = TRUE)
  weights <- lapply(rows, `[[`, "weights")
  c(
    Map(function(name, type) vapply(rows, `[[`, type, name), names(types), types),
    list(weights = unlist(weights, use.names = FALSE), owners = rep(seq_along(rows), lengths(weights)))
  )
}

# The module whose weights were the last to come into use before that node was made.
module_in_backward <- function(by_weight, node) {
  before <- which(by_weight$first_use <= node)
  by_weight$module[before[which.max(by_weight$first_use[before])]][1]
}

# The share of the running model's layers that the forward pass has come to.
forward_progress <- function(by_weight, modules, root) {
  is_inside <- seq_along(modules$parent) %in% root
  for (row in which(modules$parent > 0)) {
    is_inside[[row]] <- is_inside[[row]] || is_inside[[modules$parent[[row]]]]
  }
  is_own <- by_weight$is_trainable & by_weight$module %in% which(is_inside)
  layers <- unique(by_weight$module[is_own])
  passed <- unique(by_weight$module[is_own & !is.na(by_weight$first_use)])
  min((length(passed) + 1) / length(layers), 1)
}

# Their parents use their parts and never call them, so a checkpoint around one would not run.
uncalled_modules <- c("nn_module_list", "nn_module_dict", paste0(stack_classes, "_cell"))

# list(path, class, count, share, input) for the like children of one module that have the greatest share of the
# activations, or NULL. Only a module with children has activations of its own to recompute. `inputs` has the sizes of
# the running modules' inputs, by their rows.
repeated_blocks <- function(by_weight, modules, activations, inputs) {
  is_block <- seq_along(modules$parent) %in%
    modules$parent &
    modules$parent > 0 &
    !modules$is_checkpoint &
    !modules$class %in% uncalled_modules
  is_used <- !is.na(by_weight$first_use) & !is.na(by_weight$module)
  if (!any(is_block) || !any(is_used) || !isTRUE(activations > 0)) {
    return(NULL)
  }
  # Each weight's module gets what was saved from its first use until that of the next, and so do its ancestors.
  by_age <- which(is_used)[order(by_weight$first_use[is_used])]
  parts <- diff(c(by_weight$saved_before[by_age], activations))
  saved <- vapply(split(parts, factor(by_weight$module[by_age], seq_along(is_block))), sum, 0)
  for (row in rev(which(modules$parent > 0))) {
    saved[[modules$parent[[row]]]] <- saved[[modules$parent[[row]]]] + saved[[row]]
  }
  groups <- split(which(is_block), paste(modules$parent, modules$class)[is_block])
  groups <- groups[lengths(groups) > 1]
  shares <- vapply(groups, function(rows) sum(saved[rows]) / activations, 0)
  if (any(shares > 0)) {
    rows <- groups[[which.max(shares)]]
    list(
      path = modules$path[[modules$parent[[rows[[1]]]]]],
      class = modules$class[[rows[[1]]]],
      count = length(rows),
      share = max(shares),
      input = unname(inputs[names(inputs) %in% rows][1])
    )
  }
}

# Its `name`, the size of what it `trains` and of the `largest` of that, and the `state` and `temporaries` that it
# needs for each byte. Those of an optimizer that is not known are NA.
optimizer_record <- function(optimizer, parts, device) {
  weights <- as.list(Filter(requires_gradient, parts$weights))
  sizes <- native_census(weights, list(), list(), device, NA)$weights$size
  kind <- sub("^optim_(ignite_)?", "", oldClass(optimizer)[[1]])
  needs <- optimizer_sizes[[switch(kind, adadelta = , rprop = "adam", asgd = "adagrad", kind)]] %||%
    c(state = NA, temporaries = NA)
  extras <- parts$settings[intersect(c("momentum", "amsgrad", "centered"), names(parts$settings))]
  list(
    name = oldClass(optimizer)[[1]],
    trains = sum(sizes),
    largest = max(sizes, 0),
    state = needs[["state"]] +
      sum(vapply(extras, function(value) is.atomic(value) && isTRUE(value > 0), TRUE)),
    temporaries = needs[["temporaries"]],
    is_hidden = is.null(parts$state)
  )
}
