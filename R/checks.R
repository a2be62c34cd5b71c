# Argument checks. Each returns the value in the form that the package uses.

is_tensor <- function(x) {
  inherits(x, "torch_tensor")
}

is_module <- function(x) {
  inherits(x, "nn_module") && !inherits(x, "nn_module_generator")
}

are_counts <- function(x, min, max) {
  is.numeric(x) && length(x) > 0 && !anyNA(x) && all(x >= min & x <= max & x == trunc(x))
}

range_text <- function(min, max) {
  if (max >= .Machine$integer.max) paste("of at least", min) else paste("from", min, "to", max)
}

check_count <- function(x, min = 1, max = .Machine$integer.max, arg = caller_arg(x), call = caller_env()) {
  if (length(x) != 1 || !are_counts(x, min, max)) {
    abort_input(
      "{.arg {arg}} must be a whole number {range_text(min, max)}, not {describe(x)}.",
      call = call
    )
  }
  as.vector(x)
}

check_counts <- function(x, min = 1, max = .Machine$integer.max, arg = caller_arg(x), call = caller_env()) {
  if (!are_counts(x, min, max)) {
    abort_input(
      "{.arg {arg}} must be whole numbers {range_text(min, max)}, not {describe(x)}.",
      call = call
    )
  }
  as.integer(x)
}

# `holds` tests a single number, which `expected` describes.
check_number <- function(x, holds, expected, arg = caller_arg(x), call = caller_env()) {
  if (!is.numeric(x) || length(x) != 1 || is.na(x) || !holds(x)) {
    abort_input("{.arg {arg}} must be {expected}, not {describe(x)}.", call = call)
  }
  as.double(x)
}

check_share <- function(x, arg = caller_arg(x), call = caller_env()) {
  check_number(x, function(p) p >= 0 && p < 1, "a number from 0 up to, but not, 1", arg, call)
}

check_flag <- function(x, arg = caller_arg(x), call = caller_env()) {
  if (!rlang::is_bool(x)) {
    abort_input("{.arg {arg}} must be TRUE or FALSE, not {describe(x)}.", call = call)
  }
  x
}

# The whole of `choices`, as in a default argument, stands for the first.
check_choice <- function(x, choices, arg = caller_arg(x), call = caller_env()) {
  if (identical(x, choices)) {
    return(choices[[1]])
  }
  if (!rlang::is_string(x) || !x %in% choices) {
    abort_input("{.arg {arg}} must be {.or {.val {choices}}}, not {describe(x)}.", call = call)
  }
  x
}

check_no_dots <- function(..., call = caller_env()) {
  if (...length() > 0) {
    given <- ...names() %||% character(...length())
    given[is.na(given) | given == ""] <- "an unnamed one"
    abort_input(
      c("Unknown argument{?s}: {given}.", i = "Options after {.arg ...} need their full names."),
      call = call
    )
  }
}

check_function <- function(x, arg = caller_arg(x), call = caller_env()) {
  if (!is.function(x)) {
    abort_input("{.arg {arg}} must be a function, not {describe(x)}.", call = call)
  }
  x
}

check_tensor <- function(x, arg = caller_arg(x), call = caller_env()) {
  if (!is_tensor(x)) {
    abort_input("{.arg {arg}} must be a torch tensor, not {describe(x)}.", call = call)
  }
  x
}

check_module <- function(x, arg = caller_arg(x), call = caller_env()) {
  if (!is_module(x)) {
    abort_input(
      c(
        "{.arg {arg}} must be an {.cls nn_module}, not {describe(x)}.",
        i = if (inherits(x, "nn_module_generator")) "This is a generator: call it to make a module."
      ),
      call = call
    )
  }
  x
}
