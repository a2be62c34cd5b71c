#' @rdname convlstm_score
#' @param which The scores to draw. By default the RMSE, the skill, and any CSI and coverage.
#' @export
plot.convlstm_score <- function(x, y, ..., which = NULL) {
  available <- setdiff(names(x), c("method", "lead", "channel", "count", "skill_low", "skill_high"))
  if (!all(c("method", "lead") %in% names(x)) || nrow(x) == 0 || length(available) == 0) {
    abort_input("{.arg x} must have rows, the columns {.field method} and {.field lead}, and a score.")
  }
  usual <- grep("^(rmse|skill|csi_.*|coverage|accuracy)$", available, value = TRUE)
  which <- vapply(
    which %||% if (length(usual) > 0) usual else available,
    check_choice,
    "",
    available,
    "which",
    rlang::current_env()
  )
  parts <- if (is.null(x[["channel"]])) list(x) else split(x, x$channel)
  methods <- unique(x$method)
  panels <- length(parts) * length(which)
  withr::local_par(
    mfrow = if (length(parts) > 1 || panels <= 3) {
      c(length(parts), length(which))
    } else {
      grDevices::n2mfrow(panels)
    },
    mar = c(3, 3.5, 2, 1),
    mgp = c(1.8, 0.7, 0),
    oma = c(2, 0, 0, 0)
  )
  graphics::par(cex = 0.8)
  for (i in seq_along(parts)) {
    for (score in which) {
      channel <- if (is.null(names(parts))) 1 else match(names(parts)[[i]], attr(x, "variables")$names, i)
      aim <- switch(score, coverage = attr(x, "band"), skill = 0, bias = 0)
      draw_score(parts[[i]], score, methods, score_title(score, attr(x, "variables"), channel, names(parts)[i]), aim)
    }
  }
  graphics::legend(
    graphics::grconvertX(0.5, "ndc"),
    graphics::grconvertY(0, "ndc"),
    methods,
    col = line_colours[seq_along(methods)],
    lwd = 2,
    lty = seq_along(methods),
    pch = 14 + seq_along(methods),
    text.width = graphics::strwidth(paste0(methods, "m")),
    horiz = TRUE,
    xjust = 0.5,
    yjust = 0,
    bty = "n",
    xpd = NA
  )
  invisible(x)
}

score_title <- function(score, variables, channel, label) {
  name <- if (score %in% c("skill", "bias", "coverage", "accuracy", "brier")) {
    tools::toTitleCase(score)
  } else {
    sub("_", " at ", toupper(score), fixed = TRUE)
  }
  if (!score %in% c("rmse", "mae", "bias", "crps")) {
    variables$units <- NULL
  }
  if (!is.null(label)) {
    variables <- new_variables(label, variables$units[channel])
    channel <- 1
  }
  toString(c(name, variable_text(variables, channel)))
}

# `aim` is the value that the score should have, or be judged against, if there is one.
draw_score <- function(scores, score, methods, title, aim) {
  interval <- if (score == "skill") scores[intersect(c("skill_low", "skill_high"), names(scores))]
  is_share <- grepl("^(csi_|fss_|coverage|accuracy)", score) || all(is.na(scores[[score]]))
  graphics::plot(
    range(scores$lead) + c(-0.2, 0.2),
    range(scores[[score]], unlist(interval), aim, if (is_share) 0:1, finite = TRUE),
    type = "n",
    xaxt = "n",
    las = 1,
    xlab = "lead",
    ylab = "",
    main = title
  )
  graphics::axis(1, unique(round(pretty(scores$lead))))
  graphics::abline(h = aim, lty = 3)
  if (length(interval) == 2) {
    graphics::segments(scores$lead - 0.12, interval[[1]], y1 = interval[[2]], col = line_colours[[1]])
  }
  # Each method is moved sideways a little, so that equal scores do not hide one another.
  for (i in rev(seq_along(methods))) {
    own <- scores[scores$method == methods[[i]], ]
    at <- own$lead + 0.08 * (i - 2.5)
    graphics::lines(at, own[[score]], type = "o", col = line_colours[[i]], lwd = 2, lty = i, pch = 14 + i)
  }
}
