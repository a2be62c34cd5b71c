# An R contender: see protocol.R. Its arguments are fused, ignite, autocast or cells (all under mem_manage()),
# handwritten or fit, and then an instruction set.
args <- commandArgs(trailingOnly = TRUE)
contender <- args[[1]]
options(torchmem.isa = if (length(args) > 1) args[[2]] else "auto")

if (contender != "handwritten") {
  library(torchmem)
}
if (contender != "fit") {
  source(system.file("examples", "models.R", package = "torchmem"))
}
if (!contender %in% c("handwritten", "fit")) {
  mem_manage()
}

# Each of these returns a function that runs a step and gives its time.
timed <- function(step) {
  function() {
    start <- Sys.time()
    step()
    as.numeric(Sys.time() - start, units = "secs")
  }
}

# As a decoder does: a call of each layer's cell for each frame.
through_cells <- function(model, x) {
  frames <- torch::torch_unbind(x, 2)
  cells <- as.list(model$cell_list)
  function() {
    states <- vector("list", length(cells))
    for (input in frames) {
      for (i in seq_along(cells)) {
        states[[i]] <- cells[[i]](input, states[[i]])
        input <- states[[i]][[1]]
      }
    }
    input
  }
}

torch_step <- function(sizes, hidden, kernel, dilation, mode, is_gru) {
  model <- if (contender == "handwritten") {
    handwritten_convlstm(sizes[[3]], hidden, kernel)
  } else {
    memory <- if (mode == "infer") "auto" else mode
    rank <- length(sizes) - 3
    generator <- if (is_gru) torchmem::nn_convgru else torchmem::nn_convlstm
    generator(sizes[[3]], hidden, list(kernel), memory = memory, dilations = dilation, grid_rank = rank)
  }
  x <- torch::torch_rand(sizes)
  target <- torch::torch_rand(c(sizes[[1]], hidden[[length(hidden)]], sizes[-(1:3)]))
  last_h <- function() unlist(model(x)[[2]][length(hidden)])[[1]]
  forecast <- switch(
    contender,
    cells = through_cells(model, x),
    autocast = function() torch::with_autocast(last_h(), device_type = "cpu")$to(dtype = target$dtype),
    last_h
  )
  if (mode == "infer") {
    return(timed(function() torch::with_no_grad(forecast())))
  }
  optimizer <- (if (contender == "ignite") torch::optim_ignite_adam else torch::optim_adam)(model$parameters)
  timed(function() {
    optimizer$zero_grad()
    torch::nnf_mse_loss(forecast(), target)$backward()
    optimizer$step()
  })
}

fit_step <- function(sizes, hidden, kernel, ...) {
  x <- array(stats::runif(prod(sizes)), sizes)
  y <- array(0.5, c(sizes[[1]], hidden[[length(hidden)]], sizes[4:5]))
  function() {
    gc() # the last fit's arrays are no part of this one's peak
    fit <- torchmem::convlstm_fit(x, y, hidden, kernel, epochs = 5, batch_size = sizes[[1]], progress = FALSE)
    stats::median(fit$memory$seconds)
  }
}

numbers <- function(word, separator) as.numeric(strsplit(word, separator)[[1]])

input <- file("stdin", "r")
current <- NULL
cat("ready\n")
while (length(line <- readLines(input, 1)) == 1) {
  words <- strsplit(line, " ")[[1]]
  if (!identical(words[1:7], current)) {
    current <- words[1:7]
    kernel <- c(strsplit(words[[6]], "d")[[1]], "1")
    step <- (if (contender == "fit") fit_step else torch_step)(
      c(as.numeric(words[1:3]), numbers(words[[4]], "x")),
      numbers(sub("gru:", "", words[[5]], fixed = TRUE), ","),
      numbers(kernel[[1]], "x"),
      as.numeric(kernel[[2]]),
      words[[7]],
      startsWith(words[[5]], "gru:")
    )
  }
  times <- step()
  while (sum(times) < as.numeric(words[[8]])) {
    times <- c(times, step())
  }
  cat(stats::median(times), "\n")
}
