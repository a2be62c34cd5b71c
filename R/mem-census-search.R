# Finds the modules, optimizers and tensors that a running loop can see. It is a quick and shallow search, where that of
# mem_holders() is a thorough one.
#
# R tidies a frame up on return only if nothing has kept a reference to it, and copies a vector that a list has held
# before it changes it. So the functions that handle frames and values put none in a list, and make no closure.

deepest_search <- 3

# list(modules, optimizers, state, tensors), with the numbers of the tensors' `frames`, and the `names` of their
# variables where those are the user's.
search_stack <- function(depth, thorough) {
  found <- rlang::env(
    modules = list(),
    optimizers = list(),
    state = list(),
    tensors = list(),
    names = character(),
    frames = numeric(),
    seen = new.env(parent = emptyenv()),
    # How many objects inside variables it may still look at, in all and for one variable.
    left = if (thorough) 30000 else 2000,
    share = if (thorough) 5000 else 200
  )
  # A frame is searched as one, even if an earlier variable refers to it.
  for (number in 0:depth) {
    found$seen[[rlang::obj_address(sys.frame(number))]] <- "frame"
  }
  for (number in 0:depth) {
    found$frame <- number
    found$is_users <- is_users_frame(number)
    found$in_optimizer <- number > 0 && has_class(owner_of(sys.function(number)), "torch_optimizer")
    search_scope(sys.frame(number), found)
  }
  mget(c("modules", "optimizers", "state", "tensors", "names", "frames"), found)
}

# Searches a frame, and the environments that enclose it.
search_scope <- function(env, found) {
  while (!is_package_env(env) && !isTRUE(found$seen[[rlang::obj_address(env)]])) {
    found$seen[[rlang::obj_address(env)]] <- TRUE
    for (name in readable_names(env, found$share * 10)) {
      found$name <- if (found$is_users && name != "self") name else NA_character_
      found$stop_at <- max(found$left - found$share, 0)
      search_value(.subset2(env, name), name, deepest_search, found)
    }
    if (identical(env, globalenv())) {
      break
    }
    env <- parent.env(env)
  }
}

readable_names <- function(env, most) {
  names <- variable_names(env)
  names <- names[seq_len(min(length(names), most))]
  names <- names[!rlang::env_binding_are_active(env, names)]
  names[!rlang::env_binding_are_lazy(env, names)]
}

search_value <- function(x, name, depth, found) {
  switch(
    typeof(x),
    # Until its step ends, optim_lbfgs() has its history in lists of its own.
    externalptr = if (is_tensor_pointer(x) && found$in_optimizer && depth < deepest_search) {
      append_to(found, "state", list(x))
    } else if (is_tensor_pointer(x)) {
      append_to(found, "tensors", list(x))
      append_to(found, "names", found$name)
      append_to(found, "frames", found$frame)
    },
    closure = if (has_class(x, "nn_module") && is.environment(attr(x, "module"))) {
      search_env(module_instance(x), name, depth, found)
    },
    environment = search_env(x, name, depth, found),
    list = if (depth > 0) {
      # The newest elements have the graph.
      count <- length(unclass(x))
      for (i in seq.int(count, by = -1, length.out = min(count, found$share))) {
        if (!take_turn_of(found)) {
          break
        }
        search_value(.subset2(x, i), element_code(name, attr(x, "names")[i], i), depth - 1, found)
      }
    }
  )
  NULL
}

search_env <- function(env, name, depth, found) {
  address <- rlang::obj_address(env)
  if (has_class(env, "nn_Module")) {
    # It gets its first name, or a better one: a part of a user's variable, or best of all a variable.
    rank <- if (is.na(found$name)) 0 else 1 + identical(name, found$name)
    if (rank > (found$modules[[address]]$rank %||% -1)) {
      name <- if (rank > 0) name else paste0("<", oldClass(env)[[1]], ">")
      found$modules[[address]] <- list(instance = env, name = name, rank = rank)
    }
  } else if (!is.null(found$seen[[address]])) {
    return()
  } else if (has_class(env, "torch_optimizer")) {
    found$seen[[address]] <- TRUE
    append_to(found, "optimizers", list(env))
  } else if (depth > 0 && !is_package_env(env)) {
    found$seen[[address]] <- TRUE
    if (has_class(env, "R6") && is.environment(private_env(env))) {
      search_env(private_env(env), name, depth, found)
    }
    for (field in setdiff(readable_names(env, found$share), ".__enclos_env__")) {
      if (is_plain_function(.subset2(env, field))) {
        next
      }
      if (!take_turn_of(found)) {
        break
      }
      search_value(.subset2(env, field), element_code(name, field), depth - 1, found)
    }
  }
}

is_plain_function <- function(x) {
  is.function(x) && !is.object(x)
}

take_turn_of <- function(found) {
  has_turn <- found$left > found$stop_at
  found$left <- found$left - has_turn
  has_turn
}

# In constant time, as the vector has no other reference meanwhile.
append_to <- function(found, field, value) {
  values <- found[[field]]
  found[[field]] <- NULL
  values[length(values) + 1] <- value
  found[[field]] <- values
}

element_code <- function(code, name, position) {
  if (isTRUE(nzchar(name, keepNA = TRUE))) {
    paste0(code, "$", name_code(name))
  } else {
    paste0(code, "[[", position, "]]")
  }
}
