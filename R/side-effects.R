# What running a module changes besides its result: the random streams, and the module's own buffers
# and fields. Checkpoints, trial steps and retried pieces all have to take that back.

random_state <- function() {
  list(
    r = globalenv()$.Random.seed,
    cpu = torch::torch_get_rng_state(),
    cuda = if (torch::cuda_is_available()) torch::cuda_get_rng_state()
  )
}

set_random_state <- function(state) {
  if (!is.null(state$r)) {
    rlang::env_poke(globalenv(), ".Random.seed", state$r)
  }
  torch::torch_set_rng_state(state$cpu)
  if (!is.null(state$cuda)) {
    torch::cuda_set_rng_state(state$cuda)
  }
}

# The state of `instances`, from module_instances(), and of the random streams.
save_side_effects <- function(instances) {
  slots <- lapply(instances, module_slots)
  buffers <- split_tensors(lapply(slots, `[[`, "buffers"))$tensors
  list(
    instances = instances,
    slots = slots,
    buffers = buffers,
    copies = copies_of(buffers),
    random = random_state()
  )
}

undo_side_effects <- function(saved) {
  Map(set_module_slots, saved$instances, saved$slots)
  overwrite(saved$buffers, saved$copies)
  set_random_state(saved$random)
}

# The modules that the names in `code` lead to from `env`: directly, through the lists and
# environments that it names, or through the functions that it calls. Packages are not searched.
modules_named_in <- function(code, env) {
  found <- rlang::env(modules = list(), seen = list())
  visit <- function(x, names) {
    if (is_module(x) || inherits(x, "nn_Module")) {
      found$modules <- c(found$modules, list(x))
    } else if (is.list(x)) {
      x <- unclass(x)
      lapply(if (length(x) > 0 && is_module(x[[1]])) x else x[rlang::names2(x) %in% names], visit, names)
    } else if ((is.environment(x) || rlang::is_closure(x)) && !any(vapply(found$seen, identical, TRUE, x))) {
      found$seen <- c(found$seen, list(x))
      if (is.function(x)) {
        search(as.call(c(quote(list), body(x), as.list(formals(x)))), environment(x), names(formals(x)))
      } else {
        lapply(intersect(names, ls(x, all.names = TRUE)), function(name) visit(value_of(name, x), names))
      }
    }
  }
  search <- function(code, env, own = NULL) {
    names <- all.names(code, unique = TRUE)
    left <- setdiff(names, own)
    while (length(left) > 0 && !is_library(env)) {
      here <- left[rlang::env_has(env, left)]
      lapply(here, function(name) visit(value_of(name, env), names))
      left <- setdiff(left, here)
      env <- parent.env(env)
    }
  }
  search(code, env)
  found$modules
}

is_library <- function(env) {
  !identical(env, globalenv()) && nzchar(environmentName(env))
}

# NULL for a missing argument, and for anything else that has no value.
value_of <- function(name, env) {
  tryCatch(get(name, env, inherits = FALSE), error = function(error) NULL)
}
