# An R contender: see protocol.R. Its arguments are fused (under mem_manage()), handwritten or fit, and
# then an instruction set.
args <- commandArgs(trailingOnly = TRUE)
contender <- args[[1]]
options(torchmem.isa = if (length(args) > 1) args[[2]] else "auto")

if (contender != "handwritten") {
  library(torchmem)
}
if (contender != "fit") {
  source(system.file("examples", "models.R", package = "torchmem"))
}
if (contender == "fused") {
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

torch_step <- function(sizes, hidden, kernel, mode) {
  model <- if (contender != "fused") {
    handwritten_convlstm(sizes[[3]], hidden, kernel)
  } else {
    torchmem::nn_convlstm(sizes[[3]], hidden, kernel, memory = if (mode == "infer") "auto" else mode)
  }
  x <- torch::torch_rand(sizes)
  target <- torch::torch_rand(c(sizes[[1]], hidden[[length(hidden)]], sizes[4:5]))
  forecast <- function() model(x)[[2]][[length(hidden)]][[1]]
  if (mode == "infer") {
    return(timed(function() torch::with_no_grad(forecast())))
  }
  optimizer <- torch::optim_adam(model$parameters)
  timed(function() {
    optimizer$zero_grad()
    torch::nnf_mse_loss(forecast(), target)$backward()
    optimizer$step()
  })
}

fit_step <- function(sizes, hidden, kernel, mode) {
  x <- array(stats::runif(prod(sizes)), sizes)
  y <- array(0.5, c(sizes[[1]], hidden[[length(hidden)]], sizes[4:5]))
  function() {
    gc() # the last fit's arrays are no part of this one's peak
    fit <- torchmem::convlstm_fit(x, y, hidden, kernel, epochs = 5, batch_size = sizes[[1]], progress = FALSE)
    stats::median(fit$memory$seconds)
  }
}

input <- file("stdin", "r")
current <- NULL
cat("ready\n")
while (length(line <- readLines(input, 1)) == 1) {
  words <- strsplit(line, " ")[[1]]
  if (!identical(words[1:8], current)) {
    current <- words[1:8]
    step <- (if (contender == "fit") fit_step else torch_step)(
      as.numeric(words[1:5]),
      as.numeric(strsplit(words[[6]], ",")[[1]]),
      as.numeric(words[[7]]),
      words[[8]]
    )
  }
  times <- step()
  while (sum(times) < as.numeric(words[[9]])) {
    times <- c(times, step())
  }
  cat(stats::median(times), "\n")
}
