#' The tutorial's moving beams
#'
#' Movies of a diagonal line of six pixels, which moves one pixel up and one to
#' the right in each frame. Every movie but the first is shifted at random by up
#' to 12 pixels on each axis, so its beam may leave the frame. The design is that
#' of the R torch tutorial "Convolutional LSTM for spatial forecasting" (2020).
#'
#' @param n The number of movies, at most 100,000.
#' @returns An array of zeros and ones, `(n, 6, 1, 24, 24)`: sample, time,
#'   channel, height and width.
#' @export
#' @examples
#' beams <- moving_beams(10)
#' image(t(beams[1, 1, 1, 24:1, ]))
moving_beams <- function(n = 100) {
  n <- check_count(n, max = 100000)
  size <- 24
  shifts <- rbind(0, matrix(round(stats::runif(2 * (n - 1), -size / 2, size / 2)), ncol = 2))
  lit <- expand.grid(sample = seq_len(n), time = 1:6, along = 1:6)
  row <- 12 + lit$along - (lit$time - 1) + shifts[lit$sample, 1]
  col <- 6 + lit$along + (lit$time - 1) + shifts[lit$sample, 2]
  inside <- row >= 1 & row <= size & col >= 1 & col <= size

  beams <- array(0, c(n, 6, 1, size, size))
  beams[cbind(lit$sample, lit$time, 1, row, col)[inside, , drop = FALSE]] <- 1
  beams
}
