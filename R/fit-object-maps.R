# Draws frames as maps, and arranges them beside charts.

# Okabe and Ito's, which stay apart under colour blindness.
line_colours <- c("#0072B2", "#D55E00", "#009E73", "#777777")

# Divides the device until `frame` exits. Maps that are far wider than high go above one another, and the
# charts beside them. `shape` is the grid's (height, width).
local_panels <- function(is_map, shape, frame = caller_env()) {
  withr::local_par(mfrow = c(1, 1), mar = graphics::par("mar"), .local_envir = frame)
  maps <- which(is_map)
  charts <- which(!is_map)
  if (length(maps) == 0 || shape[[2]] < 1.8 * shape[[1]]) {
    graphics::par(mfrow = if (length(is_map) == 4) c(2, 2) else c(1, length(is_map)))
  } else if (length(charts) == 0) {
    graphics::par(mfrow = c(length(maps), 1))
  } else {
    graphics::layout(
      cbind(rep(maps, each = length(charts)), rep(charts, each = length(maps))),
      widths = c(2, 1)
    )
  }
  graphics::par(cex = 0.8)
}

# Row 1 is at the top, as in a matrix or an image. The colours span the values of all of `maps`, and
# missing cells are grey. `grid` has a raster's coordinates, or is NULL.
draw_map <- function(values, maps, grid, title) {
  limits <- if (any(is.finite(unlist(maps)))) range(maps, finite = TRUE) else c(0, 1)
  if (limits[[1]] == limits[[2]]) {
    limits <- limits + c(-1, 1) * max(abs(limits[[1]]), 1e-30) / 100
  }
  colours <- grDevices::hcl.colors(64)
  shades <- colours[findInterval(values, seq(limits[[1]], limits[[2]], length.out = 65), all.inside = TRUE)]
  height <- nrow(values)
  width <- ncol(values)

  # The plot region shrinks to the grid's shape, so that the title, the axes and the bar stay beside it.
  graphics::par(mar = c(2, 3, 2, 4.5))
  graphics::plot.new()
  room <- graphics::par("pin")
  shape <- c(min(max(width / height, 0.1), 10), 1)
  withr::local_par(
    plt = graphics::par("plt") +
      c(1, -1) * rep((room - shape * min(room / shape)) / 2 / graphics::par("fin"), each = 2)
  )
  graphics::plot.window(c(0, width), c(0, height), xaxs = "i", yaxs = "i")
  graphics::clip(0, width, 0, height)
  picture <- matrix(replace(shades, is.na(shades), "grey85"), height)
  graphics::rasterImage(picture, 0, 0, width, height, interpolate = FALSE, xpd = NA)
  graphics::box()
  graphics::title(title, line = 0.6)
  if (!is.null(grid)) {
    # Coordinates that change along a row or a column fit on no axis.
    if (!grid$rectilinear) {
      grid <- list(x = seq_len(width), y = seq_len(height))
    }
    draw_coordinates(1, grid$x)
    draw_coordinates(2, rev(grid$y))
  }
  draw_colour_bar(colours, limits, width, height)
}

draw_coordinates <- function(side, centres) {
  if (length(unique(centres)) > 1) {
    ticks <- pretty(centres, n = if (side == 1) 5 else 3)
    at <- stats::approx(centres, seq_along(centres) - 0.5, ticks, ties = mean)$y
    graphics::axis(side, at, ticks, las = 1, tcl = -0.3, mgp = c(3, 0.5, 0))
  }
}

draw_colour_bar <- function(colours, limits, width, height) {
  sides <- width + graphics::xinch(c(0.6, 1.4) * graphics::par("csi") * 0.8)
  graphics::rasterImage(matrix(rev(colours)), sides[[1]], 0, sides[[2]], height, xpd = NA)
  ticks <- pretty(limits, n = 4)
  ticks <- ticks[ticks >= limits[[1]] & ticks <= limits[[2]]]
  at <- height * (ticks - limits[[1]]) / diff(limits)
  graphics::axis(
    4,
    at,
    ticks,
    pos = sides[[2]],
    las = 1,
    lwd = 0,
    lwd.ticks = 1,
    tcl = -0.2,
    mgp = c(3, 0.4, 0)
  )
}
