# Trains GPT-2's shape in 768 MiB, on the GPU if there is one. It compares the bytes that move in later updates with
# those of evicting with perfect knowledge. With the argument "example" it does so for the GPT example in 400 MiB.
library(torchmem)
source(system.file("bench", "protocol.R", package = "torchmem"))
source(system.file("examples", "models.R", package = "torchmem"))

is_example <- identical(commandArgs(trailingOnly = TRUE), "example")
limit <- (if (is_example) 400 else 768) * 2^20
# The lengths of the texts that each update accumulates.
texts <- list(c(180, 420), c(512, 96), c(300, 240), c(130, 380), c(460, 200), c(64, 64))
if (is_example) {
  texts[] <- 1024
}
# Perfect knowledge of the last would include that nothing follows it.
judged <- 3:5
device <- if (torch::cuda_is_available()) "cuda" else "cpu"
internals <- asNamespace("torchmem")

# The bytes that are written and fetched at each of `uses`, by Belady's rule: what is needed latest leaves. A tensor
# is freed at its last use, and one that has not changed is not written again.
perfect_traffic <- function(uses, room) {
  page <- match(uses$page, unique(uses$page))
  next_use <- stats::ave(uses$time, page, FUN = function(times) c(times[-1], Inf))
  size <- due <- numeric(max(page))
  is_resident <- is_dirty <- is_known <- logical(max(page))
  moved <- numeric(nrow(uses))
  for (rows in split(seq_along(page), uses$time)) {
    own <- page[rows]
    size[own] <- uses$size[rows]
    moved[[rows[[1]]]] <- sum(size[unique(own[is_known[own] & !is_resident[own]])])
    is_dirty[own[uses$is_written[rows] == 1 | !is_known[own]]] <- TRUE
    is_resident[own] <- is_known[own] <- TRUE
    due[own] <- 0
    while (sum(size[is_resident]) > room) {
      victim <- which.max(due * is_resident)
      moved[[rows[[1]]]] <- moved[[rows[[1]]]] + is_dirty[[victim]] * size[[victim]]
      is_resident[[victim]] <- is_dirty[[victim]] <- FALSE
    }
    due[own] <- next_use[rows]
    is_resident[own[due[own] == Inf]] <- FALSE
    due[due == Inf] <- 0
  }
  moved
}

moved_so_far <- function() {
  steps <- lapply(c(FALSE, TRUE), internals$native_steps, device = mem_stats(device)$device)
  sum(unlist(lapply(steps, `[`, c("written", "fetched"))))
}

idle <- status_mib("VmRSS")
mem_manage(limit, device, spill = TRUE)
invisible(internals$native_take_page_uses(TRUE))
torch::torch_manual_seed(1)
model <- if (is_example) gpt()$to(device = device) else gpt2(device)
optimizer <- torch::optim_adamw(model$parameters)

updates <- lapply(texts, function(lengths) {
  before <- c(moved = moved_so_far(), seconds = proc.time()[["elapsed"]])
  optimizer$zero_grad()
  for (tokens in lengths) {
    ids <- torch::torch_randint(1, 2000, c(1, tokens), dtype = torch::torch_long(), device = device)
    next_token_loss(model(ids), ids)$backward()
  }
  optimizer$step()
  list(
    figures = c(moved = moved_so_far(), seconds = proc.time()[["elapsed"]]) - before,
    uses = list2DF(internals$native_take_page_uses(TRUE))
  )
})
resident <- status_mib("VmHWM") - idle

uses <- lapply(updates, `[[`, "uses")
update <- rep(seq_along(uses), vapply(uses, nrow, 0))
perfect <- tapply(perfect_traffic(do.call(rbind, uses), limit), update, sum)[judged]
figures <- as.data.frame(do.call(rbind, lapply(updates[judged], `[[`, "figures")))
report <- mem_report(by = "step", device = device)
print(report)
peak <- max(as.double(report$peak)) / 2^20
show_table(
  sprintf("On %s, in MiB: the peak is %.0f, and %.0f is resident", device, peak, resident),
  data.frame(
    update = judged,
    seconds = figures$seconds,
    moved = figures$moved / 2^20,
    perfect = perfect / 2^20,
    ratio = figures$moved / perfect
  )
)
