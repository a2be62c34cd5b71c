# The tutorial's 100 epochs on its own data, each way in a process of its own: the final loss, and
# whether resident memory stays flat.
source(system.file("bench", "protocol.R", package = "torchmem"))

run_epochs <- function(way) {
  callr::r(args = list(way), function(way) {
    library(torchmem)
    set.seed(1)
    beams <- moving_beams()
    if (way == "convlstm_fit()") {
      return(mem_report(convlstm_fit(beams, progress = FALSE)))
    }
    torch::torch_manual_seed(1)
    movies <- torch::torch_tensor(beams)
    model <- nn_convlstm(1, c(64, 1), c(3, 3), memory = way)
    optimizer <- torch::optim_adam(model$parameters)
    mem_manage()
    for (epoch in 1:100) {
      optimizer$zero_grad()
      loss <- torch::nnf_mse_loss(model(movies[, 1:5, , , ])[[2]][[2]][[1]], movies[, 6, , , ])
      loss$backward()
      optimizer$step()
      mem_epoch(loss = loss)
    }
    mem_report(device = "cpu")
  })
}

ways <- c(if (torchmem::torchmem_sitrep()$build == "full") c("store", "recompute"), "convlstm_fit()")
rows <- lapply(ways, function(way) {
  report <- run_epochs(way)
  change <- function(column, early = 10, late = 100) {
    sprintf("%+.1f%%", 100 * (max(column[late]) / max(column[early]) - 1))
  }
  data.frame(
    way,
    loss = report$loss[[100]],
    resident = change(report$resident),
    peak = change(report$peak),
    # The cache moves by some percent from one epoch to the next. This tells that from a trend.
    resident_highest_of_ten = change(report$resident, 1:10, 91:100)
  )
})
show_table("Loss at epoch 100, and memory there against epoch 10", do.call(rbind, rows))
