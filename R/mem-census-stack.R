# Reads from R's stack where a loop is: the user's own call, the modules that are running, and the operands. As in
# mem-census-search.R, frames are known by their numbers, so that none is kept.

# Code of any other package counts as the user's.
library_packages <- c(
  "base",
  "methods",
  "stats",
  "utils",
  "R6",
  "coro",
  "luz",
  "rlang",
  "torch",
  "torchmem",
  "torchvision",
  "withr"
)

inference_names <- paste0(
  "(^|[._])",
  "(evaluat|validat|predict|generate|sample|infer|(eval|valid|test)[._](step|batch|epoch|loop|model))"
)
training_names <- c("backward", "autograd_backward", "autograd_grad", "mem_microbatch", "fit")

read_stack <- function(depth) {
  parents <- sys.parents()[seq_len(depth)]
  names <- vapply(seq_len(depth), frame_name, "")
  chain <- depth
  # By callers, as an argument runs on top of the function that first needs it.
  while (chain[[length(chain)]] > 0) {
    last <- chain[[length(chain)]]
    chain <- c(chain, if (parents[[last]] < last) parents[[last]] else last - 1)
  }
  is_users <- vapply(chain, is_users_frame, TRUE)
  called_by_user <- chain[which(is_users[-1])]
  modules <- vapply(chain, frame_module, "")
  is_module <- !is.na(modules)
  root_frame <- min(chain[is_module], Inf)
  outer <- called_by_user[called_by_user <= root_frame]
  c(
    call_place(called_by_user[1], parents),
    list(
      # Innermost first. Their inputs are taken to be of single precision.
      modules = modules[is_module],
      input_sizes = vapply(chain[is_module], function(number) 4 * prod(first_shape(number)), 0),
      root_frame = root_frame,
      # The library's frames, under the user's call.
      operation = chain[chain >= c(called_by_user, Inf)[[1]]],
      site = paste(vapply(outer, call_text, ""), collapse = " < "),
      batch = if (is.finite(root_frame)) first_shape(root_frame)[1] else NA,
      is_initializing = any(names[chain] == "initialize"),
      is_named_as_inference = any(grepl(
        inference_names,
        names[chain[is_users & !is_module]],
        useBytes = TRUE
      )),
      mentions_backward = any(vapply(seq_len(depth), mentions_training, TRUE))
    )
  )
}

frame_name <- function(number) {
  name <- sys.call(number)[[1]]
  if (is.call(name) && length(name) == 3 && is.symbol(name[[3]])) {
    name <- name[[3]]
  }
  if (is.symbol(name)) as.character(name) else ""
}

is_users_frame <- function(number) {
  top <- topenv(sys.frame(number), NULL)
  !(isNamespace(top) || identical(top, baseenv())) || !environmentName(top) %in% library_packages
}

# The address of the module whose method a frame is running, or NA.
frame_module <- function(number) {
  self <- if (number > 0) owner_of(sys.function(number))
  if (has_class(self, "nn_Module")) rlang::obj_address(self) else NA_character_
}

is_readable <- function(env, name) {
  exists(name, env, inherits = FALSE) &&
    !bindingIsActive(name, env) &&
    !rlang::env_binding_are_lazy(env, name)
}

mentions_training <- function(number) {
  is_users_frame(number) &&
    any(training_names %in% all.names(body(sys.function(number)))) ||
    any(training_names %in% all.names(sys.call(number)))
}

call_place <- function(number, parents) {
  source <- if (!is.na(number)) attr(sys.call(number), "srcref")
  file <- if (!is.null(source)) utils::getSrcFilename(source)
  # An argument has the place of the line that first needed it, which may be another one than its own.
  has_file <- isTRUE(nzchar(file)) &&
    file != "<text>" &&
    (parents[[number]] == number - 1 || shows_call(source, number))
  list(
    call = if (is.na(number)) NA_character_ else call_text(number),
    file = if (has_file) file else NA_character_,
    line = if (has_file) as.double(source[[1]]) else NA_real_
  )
}

shows_call <- function(source, number) {
  squash <- function(text) gsub("[[:space:]]", "", paste(text, collapse = ""), useBytes = TRUE)
  opening <- sub("[(].*", "(", squash(call_text(number)), useBytes = TRUE)
  grepl(opening, squash(suppressWarnings(as.character(source))), fixed = TRUE, useBytes = TRUE)
}

longest_call <- 80

call_text <- function(number) {
  call <- without_values(sys.call(number))
  name <- frame_name(number)
  # A method of an operator is shown as the operator.
  if (grepl("^[^[:alpha:].]+[.]torch_tensor$", name, useBytes = TRUE)) {
    call[[1]] <- as.symbol(sub("[.]torch_tensor$", "", name))
  }
  lines <- deparse(call, width.cutoff = 500, nlines = 2)
  is_cut <- length(lines) > 1 || nchar(lines[[1]], "bytes") > longest_call
  if (is_cut) paste(substr(lines[[1]], 1, longest_call), "...") else lines[[1]]
}

# do.call() puts whole objects into a call.
without_values <- function(code, depth = 8) {
  if (is.call(code) && depth > 0 && length(code) < 50) {
    is_function <- identical(code[[1]], quote(`function`))
    if (is_function) code else as.call(lapply(as.list(code), without_values, depth - 1))
  } else if (is.symbol(code) || is.null(code) || (is.atomic(code) && !is.object(code) && length(code) == 1)) {
    code
  } else {
    quote(...)
  }
}

# The shapes of the tensors among a frame's arguments.
argument_shapes <- function(number) {
  shapes <- list()
  for (name in names(formals(sys.function(number)))) {
    if (is_readable(sys.frame(number), name) && is_tensor_pointer(.subset2(sys.frame(number), name))) {
      shapes[[name]] <- as.double(dim(.subset2(sys.frame(number), name)))
    }
  }
  shapes
}

first_shape <- function(number) {
  c(argument_shapes(number), NA_real_)[[1]]
}

# list(shapes, result, size, call, file, line) if the request is for what two operands broadcast to, or NULL.
find_broadcast <- function(stack, request) {
  if (request$in_backward || request$size < request$allocated / 16) {
    return(NULL)
  }
  for (number in stack$operation) {
    shapes <- utils::head(unname(argument_shapes(number)), 2)
    result <- if (length(shapes) == 2) widening_broadcast(shapes[[1]], shapes[[2]])
    if (!is.null(result) && (request$size / prod(result)) %in% 2^(0:4)) {
      return(c(list(shapes = shapes, result = result, size = request$size), stack[c("call", "file", "line")]))
    }
  }
}

# The shape to which two broadcast, if that is far larger than either of them.
widening_broadcast <- function(a, b) {
  rank <- max(length(a), length(b))
  padded <- lapply(list(a, b), function(shape) c(rep(1, rank - length(shape)), shape))
  result <- pmax(padded[[1]], padded[[2]])
  is_possible <- all(padded[[1]] == padded[[2]] | padded[[1]] == 1 | padded[[2]] == 1)
  if (is_possible && prod(result) >= 8 * max(prod(a), prod(b))) result
}
