#' Sizes in bytes
#'
#' The memory functions return sizes as numbers of bytes that print in binary
#' units, and that compare with text: `mem_stats()$peak < "2 GiB"`. Wherever
#' they take a size, they take bytes or such text. `KiB`, `MiB`, `GiB` and `TiB`
#' are powers of 1024; `kB`, `MB`, `GB` and `TB` are powers of 1000.
#'
#' @name torchmem_bytes
#' @examples
#' stats <- mem_stats("cpu")
#' stats$resident
#' stats$resident < "64 GiB"
#' as.numeric(stats$resident)
NULL

byte_units <- c(
  b = 1,
  byte = 1,
  bytes = 1,
  kib = 2^10,
  mib = 2^20,
  gib = 2^30,
  tib = 2^40,
  pib = 2^50,
  eib = 2^60,
  kb = 1e3,
  mb = 1e6,
  gb = 1e9,
  tb = 1e12,
  pb = 1e15,
  eb = 1e18
)

new_bytes <- function(x) {
  structure(as.double(x), names = names(x), class = "torchmem_bytes")
}

# NA where `text` is not a number with one of `units`, which are named factors.
parse_quantity <- function(text, units) {
  pattern <- "^\\s*([0-9]+\\.?[0-9]*(?:e\\+?[0-9]+)?|\\.[0-9]+)\\s*([a-z%]*)\\s*$"
  text <- tolower(iconv(gsub("\u00a0|\u202f", " ", enc2utf8(text), useBytes = TRUE), "UTF-8", "ASCII"))
  text[!grepl(pattern, text, perl = TRUE)] <- NA
  unit <- sub(pattern, "\\2", text, perl = TRUE)
  number <- as.numeric(sub(pattern, "\\1", text, perl = TRUE))
  unname(number * units[ifelse(unit %in% "", "b", as.character(unit))])
}

parse_bytes <- function(text) {
  parse_quantity(text, byte_units)
}

# A size, or a share of all that `device` has.
check_memory_limit <- function(x, device, arg = caller_arg(x), call = caller_env()) {
  is_share <- rlang::is_string(x) && grepl("%", x, fixed = TRUE, useBytes = TRUE)
  if (!is_share && !(is.numeric(x) && length(x) == 1 && isTRUE(x > 0 && x < 1))) {
    return(check_size(x, arg, call))
  }
  percent <- if (is_share) parse_quantity(x, c(`%` = 1))
  if (!isTRUE(percent > 0 & percent <= 100)) {
    abort_input(
      '{.arg {arg}} as a share must be text such as "80%" or "12.5%", above 0 and up to 100, not {describe(x)}.',
      call = call
    )
  }
  total <- native_stats(device$name)[["total"]]
  if (is.na(total)) {
    abort_build(
      "{.arg {arg}} cannot be a share, as this build cannot tell the size of {device$name}.",
      call = call
    )
  }
  max(floor(total * percent / 100), 1)
}

check_size <- function(x, arg = caller_arg(x), call = caller_env()) {
  size <- if (is.character(x)) {
    parse_bytes(x)
  } else if (is.numeric(x)) {
    as.double(x)
  }
  if (length(size) != 1 || is.na(size) || size < 1) {
    abort_input(
      '{.arg {arg}} must be a positive number of bytes, or text such as "2 GiB", not {describe(x)}.',
      call = call
    )
  }
  floor(size)
}

format_bytes <- function(x) {
  x <- as.double(x)
  units <- c("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
  power <- pmin(pmax(floor(log(abs(x) * 1.0005, 1024)), 0), length(units) - 1)
  scaled <- x / 1024^power
  digits <- ifelse(power == 0 | abs(scaled) >= 99.95, 0, ifelse(abs(scaled) >= 9.995, 1, 2))
  text <- paste(sprintf("%.*f", as.integer(ifelse(is.na(digits), 0, digits)), scaled), units[power + 1])
  text[!is.finite(x)] <- paste(x[!is.finite(x)])
  text
}

#' @export
format.torchmem_bytes <- function(x, ...) {
  stats::setNames(format_bytes(x), names(x))
}

#' @export
as.character.torchmem_bytes <- function(x, ...) {
  format_bytes(x)
}

#' @export
print.torchmem_bytes <- function(x, ...) {
  print(format(x), quote = FALSE)
  invisible(x)
}

#' @export
`[.torchmem_bytes` <- function(x, ...) {
  new_bytes(NextMethod())
}

#' @export
`[[.torchmem_bytes` <- function(x, ...) {
  new_bytes(NextMethod())
}

#' @export
c.torchmem_bytes <- function(...) {
  new_bytes(unlist(lapply(list(...), bare_bytes)))
}

#' @export
as.data.frame.torchmem_bytes <- function(x, ..., nm = deparse1(substitute(x))) {
  as.data.frame.vector(x, ..., nm = nm)
}

bare_bytes <- function(x) {
  if (!is.character(x)) {
    return(unclass(x))
  }
  size <- parse_bytes(x)
  if (anyNA(size)) {
    abort_input('A size must be text such as "2 GiB", not {describe(x)}.', call = NULL)
  }
  size
}

#' @export
Ops.torchmem_bytes <- function(e1, e2) {
  operator <- .Generic # nolint: object_usage_linter.
  if (missing(e2)) {
    return(new_bytes(get(operator)(unclass(e1))))
  }
  result <- get(operator)(bare_bytes(e1), bare_bytes(e2))
  is_ratio <- operator %in% c("/", "%/%") && (is.character(e2) || inherits(e2, "torchmem_bytes"))
  if (is.logical(result) || is_ratio) result else new_bytes(result)
}

# nolint start: object_name_linter.
#' @export
Summary.torchmem_bytes <- function(..., na.rm = FALSE) {
  summary <- get(.Generic) # nolint: object_usage_linter.
  result <- summary(unclass(c.torchmem_bytes(...)), na.rm = na.rm)
  if (is.logical(result)) result else new_bytes(result)
}
# nolint end
