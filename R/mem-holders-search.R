# Finds the tensors behind each variable. It runs none of the user's code: it forces no promise, reads
# no active binding, and calls nothing that dispatches on an object that it has found.

# A search looks at so many objects in its turn, so that a huge one cannot hide the others.
turn_size <- 256

# Environments that belong to R or to a package, where a search stops.
is_package_env <- function(env) {
  identical(env, emptyenv()) || isNamespace(env) || identical(env, baseenv()) || is_attached(env)
}

is_attached <- function(env) {
  name <- attr(env, "name", exact = TRUE)
  is.character(name) && any(startsWith(name, "package:"), na.rm = TRUE)
}

# The environments whose variables are named, innermost first, each under a label. Those of
# torchmem's own functions have none.
visible_scopes <- function(caller) {
  scopes <- rev(as.list(sys.frames()))
  labels <- vapply(rev(seq_along(scopes)), frame_label, "")
  while (!identical(caller, globalenv()) && !is_package_env(caller)) {
    scopes <- c(scopes, caller)
    labels <- c(labels, "local")
    caller <- parent.env(caller)
  }
  scopes <- stats::setNames(c(list(globalenv()), scopes), c("global", labels))
  scopes <- scopes[
    !duplicated(vapply(scopes, rlang::obj_address, "")) & !vapply(scopes, is_package_env, TRUE)
  ]
  scopes[c(seq_along(scopes)[-1], 1)]
}

frame_label <- function(number) {
  fn <- sys.function(number)
  name <- sys.call(number)[[1]]
  if (typeof(fn) != "closure") {
    "local" # as eval() runs it
  } else if (identical(environment(fn), topenv())) {
    ""
  } else if (is.symbol(name)) {
    paste0(as.character(name), "()")
  } else {
    "a function"
  }
}

# The variables among `names` that can be read without running anything.
read_variables <- function(env, names) {
  names <- names[!vapply(names, bindingIsActive, TRUE, env)]
  mget(names[!rlang::env_binding_are_lazy(env, names)], env)
}

variable_names <- function(env) {
  ls(envir = env, all.names = TRUE, sorted = FALSE)
}

may_hold <- function(x) {
  switch(
    typeof(x),
    list = ,
    environment = ,
    closure = TRUE,
    externalptr = is_tensor_pointer(x),
    !is.null(attributes(x))
  )
}

is_tensor_pointer <- function(x) {
  typeof(x) == "externalptr" && has_class(x, "torch_tensor")
}

# inherits() may ask the methods package about an S4 object.
has_class <- function(x, class) {
  any(oldClass(x) == class)
}

# A search of one object, breadth first. Each object found has its `parent`, and a `link` from there:
# "$" and a name, "[" and a position, "@" and an attribute, "e" for a function's environment, or "p"
# for an environment's parent. `is_boundary(env)` says where to stop.
new_search <- function(root, is_boundary) {
  objects <- list(root)
  parents <- 0
  links <- ""
  seen <- utils::hashtab("address")
  utils::sethash(seen, root, TRUE)
  at <- 1
  # The elements or the variables' names of the object in hand, and how many of them are done.
  inside <- NULL
  done <- 0

  add <- function(values, value_links) {
    for (i in which(vapply(values, may_hold, TRUE))) {
      value <- values[[i]]
      if (is.null(utils::gethash(seen, value))) {
        utils::sethash(seen, value, TRUE)
        count <- length(objects) + 1
        # `[[<-` would first walk all of a nested list, however large or deep.
        objects[count] <<- list(value)
        parents[[count]] <<- at
        links[[count]] <<- value_links[[i]]
      }
    }
  }

  # Adds what is around `x`, and returns what is inside it.
  enter <- function(x) {
    type <- typeof(x)
    if (type == "externalptr" || (type == "environment" && is_boundary(x))) {
      return(NULL)
    }
    around <- attributes(x)
    around <- around[!names(around) %in% c("names", "class", "srcref", "row.names", "levels")]
    if (length(around) > 0) {
      add(around, paste0("@", names(around)))
    }
    # A module's own environment is reached through its attribute too, by a path that users know.
    if (type == "closure" && !has_class(x, "nn_module")) {
      add(list(environment(x)), "e")
    } else if (type == "environment") {
      add(list(parent.env(x)), "p")
    }
    switch(type, list = unclass(x), environment = variable_names(x))
  }

  add_inside <- function(range) {
    part <- .subset(inside, range)
    if (is.character(part)) {
      part <- read_variables(objects[[at]], part)
    }
    labels <- names(part) %||% character(length(part))
    add(part, ifelse(is.na(labels) | labels == "", paste0("[", log_key(range)), paste0("$", labels)))
  }

  # Returns whether there is more to do.
  take_turn <- function() {
    left <- turn_size
    while (left > 0 && at <= length(objects)) {
      if (done == 0) {
        inside <<- enter(objects[[at]])
      }
      count <- min(length(inside) - done, turn_size)
      if (count > 0) {
        add_inside(done + seq_len(count))
      }
      done <<- done + count
      left <- left - count - 1
      if (done == length(inside)) {
        at <<- at + 1
        done <<- 0
      }
    }
    at <= length(objects)
  }

  found <- function() {
    positions <- which(vapply(objects, is_tensor_pointer, TRUE))
    list(tensors = objects[positions], positions = positions, parents = parents, links = links)
  }
  list(take_turn = take_turn, found = found)
}

# A search for each variable of `scopes` that may hold a tensor, with its `name`, `where` it is and
# the `class` of its value. NULL stands for those that there was no time for.
start_searches <- function(scopes, is_boundary, deadline) {
  unlist(
    recursive = FALSE,
    use.names = FALSE,
    Map(scopes, names(scopes), f = function(scope, where) {
      names <- variable_names(scope)
      searches <- list()
      for (start in seq_len(ceiling(length(names) / turn_size)) * turn_size - turn_size) {
        if (seconds_now() > deadline) {
          return(c(searches, list(NULL)))
        }
        values <- read_variables(scope, names[seq(start + 1, min(start + turn_size, length(names)))])
        for (i in which(vapply(values, may_hold, TRUE))) {
          about <- list(name = names(values)[[i]], where = where, class = oldClass(values[[i]]))
          searches[[length(searches) + 1]] <- c(new_search(values[[i]], is_boundary), about)
        }
      }
      searches
    })
  )
}

# list(holders, is_finished). A holder has what its search found, and what start_searches() adds.
# `env` is the one environment to look in, or NULL for all that `caller` can see or was called from.
find_holders <- function(env, caller, seconds) {
  deadline <- seconds_now() + seconds
  scopes <- visible_scopes(caller)
  boundaries <- utils::hashtab("address")
  for (scope in c(scopes, env)) {
    utils::sethash(boundaries, scope, TRUE)
  }
  is_boundary <- function(env) utils::gethash(boundaries, env, FALSE) || is_package_env(env)
  scopes <- if (is.null(env)) {
    c(scopes[names(scopes) != ""], global = list2env(mget(".Last.value", baseenv(), ifnotfound = list(NULL))))
  } else {
    list(env = env)
  }

  searches <- start_searches(scopes, is_boundary, deadline)
  is_started <- lengths(searches) > 0
  searches <- searches[is_started]
  is_open <- rep(TRUE, length(searches))
  while (any(is_open) && seconds_now() <= deadline) {
    for (i in which(is_open)) {
      is_open[[i]] <- seconds_now() > deadline || searches[[i]]$take_turn()
    }
  }
  holders <- lapply(searches, function(search) c(search[c("name", "where", "class")], search$found()))
  list(
    holders = Filter(function(holder) length(holder$tensors) > 0, holders),
    is_finished = all(is_started) && !any(is_open)
  )
}
