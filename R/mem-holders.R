#' Which R objects hold the memory
#'
#' Lists the variables whose tensors hold the most, counting their gradients and
#' what the autograd graph behind them has saved. So a running `total` of losses,
#' which is one number, shows with all the activations that it keeps alive.
#' [mem_diagnose()] uses this to name what holds a leak.
#'
#' It looks through lists, environments, attributes, modules, optimizers and the
#' environments of functions. It runs none of your code, so it passes over active
#' bindings, and arguments that have not been used yet.
#'
#' Each storage counts once, so a view counts with all of its base. Where several
#' variables have the same tensor, it counts for a module, or else for the one
#' with the most tensors. A graph that several reach counts for the newest.
#' Memory is freed only once all of them have let go.
#'
#' The portable build (see [torchmem_sitrep()]) sees how long a graph is, but not
#' what it has saved. No build sees what an `autograd_function()`, a traced module
#' or an `optim_ignite_*()` optimizer keeps in native code.
#'
#' @param n The most variables to list.
#' @inheritParams mem_manage
#' @param env The one environment whose variables to list. `NULL` takes the global
#'   environment, and the functions that are running.
#' @param seconds How long to search R's objects, and again to search graphs. The
#'   result says if that was not enough.
#' @returns A data frame, largest first, with sizes as [bytes][torchmem_bytes]:
#'
#' * `name`, and `where` that variable is.
#' * `size`: all that counts for it.
#' * `graph`: how much of that only its graph holds, and the number of `steps` of
#'   the loop that made the graph. Both are `NA` where a graph cannot be seen.
#' * `operations`: the length of that graph, which every build can count.
#' * `shared`: what it also holds, but counts for others, most of it for
#'   `shared_with`.
#' * `part`: the part of it that holds most, as R code.
#' * `partial`: whether it may hold more than could be seen.
#' @export
#' @examplesIf torchmem_sitrep()$torch
#' model <- torch::nn_linear(256, 256)
#' total <- 0
#' for (step in 1:12) {
#'   total <- total + model(torch::torch_randn(512, 256))$tanh()$mean()
#'   mem_step()
#' }
#' mem_holders()
mem_holders <- function(n = 10, device = NULL, ..., env = NULL, seconds = 2) {
  check_no_dots(...)
  n <- check_number(n, function(rows) rows >= 1, "at least 1")
  seconds <- check_number(seconds, function(time) time > 0, "above 0")
  if (!is.null(env) && typeof(env) != "environment") {
    abort_input("{.arg env} must be an environment or NULL, not {describe(env)}.")
  }
  device <- find_device(device)
  caller <- parent.frame()
  rows <- with_native_errors(survey_holders(device$name, caller, env, seconds))
  about <- c(
    attr(rows, "about"),
    device = device$name,
    count = nrow(rows),
    found = sum(rows$size),
    allocated = if (device$exact || device$name != "cpu") allocated_on(device) else NA
  )
  rows <- rows[seq_len(min(n, nrow(rows))), holder_columns]
  rows[c("size", "graph", "shared")] <- lapply(rows[c("size", "graph", "shared")], new_bytes)
  structure(`rownames<-`(rows, NULL), about = about, class = c("torchmem_holders", "data.frame"))
}

holder_columns <- c(
  "name",
  "where",
  "size",
  "graph",
  "steps",
  "operations",
  "shared",
  "shared_with",
  "part",
  "partial"
)

# A row for each variable that holds anything on `device`, largest first. Besides holder_columns, it
# has the number of `storages`, the size of the `weights` among them, and `is_optimizer`.
survey_holders <- function(device, caller, env = NULL, seconds = 2) {
  search <- find_holders(env, caller, seconds)
  each <- function(holders, read, type) vapply(holders, read, type, USE.NAMES = FALSE)
  is_a <- function(holders, class) each(holders, function(holder) class %in% holder$class, TRUE)
  counts <- each(search$holders, function(holder) length(holder$tensors), 0)
  holders <- search$holders[order(!is_a(search$holders, "nn_module"), -counts)]

  held <- native_holdings(lapply(holders, `[[`, "tensors"), device, seconds)
  holders <- Map(function(holder, sizes) c(holder, list(sizes = sizes)), holders, held$by_tensor)
  names <- each(holders, function(holder) holder$name, "")
  is_blind <- held$partial & !held$sees_graphs
  rows <- list2DF(list(
    name = names,
    where = each(holders, function(holder) holder$where, ""),
    size = each(holders, function(holder) sum(holder$sizes), 0),
    graph = replace(held$graph, is_blind, NA),
    steps = replace(held$steps, is_blind, NA),
    operations = held$operations,
    shared = held$shared,
    shared_with = names[held$shared_with],
    part = each(holders, largest_part, ""),
    partial = held$partial,
    storages = held$storages,
    weights = each(holders, weight_bytes, 0),
    is_optimizer = is_a(holders, "torch_optimizer")
  ))
  # Which weight or moment is the largest says nothing about a leak.
  rows$part[rows$is_optimizer | rows$weights > rows$size / 2] <- NA
  rows <- rows[order(-rows$size, -rows$operations, -rows$shared), ]
  structure(
    rows[which(rows$size > 0 | rows$shared > 0 | rows$partial), ],
    about = list(is_finished = search$is_finished && held$is_finished, sees_graphs = held$sees_graphs)
  )
}

weight_bytes <- function(holder) {
  sum(holder$sizes[vapply(holder$tensors, has_class, TRUE, "nn_parameter")])
}

# A part is named if it has this share of its variable, and is at most so many links deep.
part_share <- 2 / 3
deepest_part <- 24

# As R code, or NA if no part stands out.
largest_part <- function(holder) {
  sizes <- replace(numeric(length(holder$parents)), holder$positions, holder$sizes)
  for (i in rev(seq_along(sizes)[-1])) {
    sizes[[holder$parents[[i]]]] <- sizes[[holder$parents[[i]]]] + sizes[[i]]
  }
  # Only one child can have over half, so these lie on one path, from the variable down.
  links <- utils::head(holder$links[sizes > part_share * sizes[[1]]][-1], deepest_part)
  links <- public_links(links)
  if (length(links) > 0) Reduce(follow_link, links, name_code(holder$name)) else NA_character_
}

name_code <- function(name) {
  if (grepl("^([A-Za-z]|\\.[A-Za-z._])[A-Za-z0-9._]*$", name, useBytes = TRUE)) {
    name
  } else {
    encodeString(name, quote = "`")
  }
}

follow_link <- function(code, link) {
  label <- `Encoding<-`(rawToChar(charToRaw(link)[-1]), Encoding(link))
  switch(
    rawToChar(charToRaw(link)[[1]]),
    `$` = paste0(code, "$", name_code(label)),
    `[` = paste0(code, "[[", label, "]]"),
    `@` = paste0("attr(", code, ", ", encodeString(label, quote = '"'), ")"),
    e = paste0("environment(", code, ")"),
    p = paste0("parent.env(", code, ")")
  )
}

#' @export
`[.torchmem_holders` <- function(x, ...) {
  `[.torchmem_report`(x, ...)
}

#' @export
print.torchmem_holders <- function(x, ...) {
  about <- attr(x, "about")
  writeLines(paste("Holders of tensors on", about$device))
  shown <- x[]
  is_idle <- c(
    where = all(x$where %in% c("global", "env")),
    graph = !any(x$graph > 0, na.rm = TRUE),
    steps = !any(x$steps > 0, na.rm = TRUE),
    operations = about$sees_graphs || all(x$operations == 0),
    shared = all(is.na(x$shared_with)),
    shared_with = all(is.na(x$shared_with)),
    part = all(is.na(x$part)),
    partial = TRUE
  )
  if (nrow(x) > 0) {
    print(shown[setdiff(names(shown), names(which(is_idle)))], row.names = FALSE, na.print = "")
  }
  writeLines(strwrap(c(
    if (nrow(x) == 0) "No variable was found to hold one.",
    if (nrow(x) < about$count) sprintf("%d of %d variables. Use n = Inf for all.", nrow(x), about$count),
    if (isTRUE(about$allocated - about$found >= 2^20)) {
      with_sizes(
        "Of the %s allocated, %s is garbage, or is held where this search did not see it.",
        about$allocated,
        about$allocated - about$found
      )
    },
    unseen_text(shown, about)
  )))
  invisible(x)
}

# What the search of `rows` could not see.
unseen_text <- function(rows, about) {
  names <- cli::ansi_collapse(encodeString(unique(rows$name[rows$partial]), quote = "`"), trunc = 5)
  c(
    if (any(rows$partial) && about$sees_graphs) {
      paste0("There may be more behind ", names, ", in sparse tensors or custom autograd functions.")
    } else if (any(rows$partial)) {
      paste0("There may be far more behind ", names, ": this build cannot see what a graph has saved.")
    },
    if (!about$is_finished) {
      "The search ran out of time, and may have missed some. Try mem_holders(seconds = 30)."
    }
  )
}
