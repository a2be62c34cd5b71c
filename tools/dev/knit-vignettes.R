# Runs the vignettes afresh, all of them or the names given. On R torch, the results of vignettes/source/ replace the
# shipped vignettes, which hold no code to run. Without it they are partial, and go to .build/.
# The other vignettes ship without output. Their examples are run to see that they work, and the output goes to .build/.
wanted <- commandArgs(trailingOnly = TRUE)
sources <- normalizePath(list.files("vignettes/source", "[.]Rmd$", full.names = TRUE))
is_full <- torchmem::torchmem_sitrep()$build == "full"
shipped <- normalizePath(list.files("vignettes", "[.]Rmd$", full.names = TRUE))
unevaluated <- shipped[!basename(shipped) %in% basename(sources)]
if (is_full) {
  sources <- c(sources, unevaluated)
}
if (length(wanted) > 0) {
  sources <- sources[sub("[.]Rmd$", "", basename(sources)) %in% wanted]
}
# These need netCDF or GDAL from the system, so they are not installed unasked.
needs <- list(
  radar.Rmd = c("ncdf4", "stars"),
  forecasting.Rmd = c("remote", "terra"),
  "own-data.Rmd" = "terra",
  "large-rasters.Rmd" = c("mirai", "terra")
)
for (name in intersect(names(needs), basename(sources))) {
  absent <- Filter(function(package) !nzchar(system.file(package = package)), needs[[name]])
  if (length(absent) > 0) {
    message("Leaving out ", name, ": install ", toString(absent), " to run it.")
    sources <- sources[basename(sources) != name]
  }
}
for (source in sources) {
  run_all <- source %in% unevaluated
  target <- if (is_full && !run_all) "vignettes" else ".build/vignettes"
  dir.create(target, showWarnings = FALSE, recursive = TRUE)
  # Each in a process of its own, so that one's memory is not in the next one's figures.
  callr::r(wd = target, show = TRUE, args = list(source, run_all), function(source, run_all) {
    if (run_all) {
      knitr::opts_hooks$set(eval = function(options) replace(options, "eval", TRUE))
    }
    options(width = 110, cli.progress_show_after = Inf)
    knitr::opts_chunk$set(
      collapse = TRUE,
      comment = "#>",
      error = FALSE,
      fig.width = 8,
      fig.height = 4,
      dpi = 90,
      fig.cap = "",
      fig.path = paste0("figures/", sub("[.]Rmd$", "-", basename(source)))
    )
    knitr::knit(source, basename(source), quiet = TRUE, envir = globalenv())
  })
  message("Wrote ", file.path(target, basename(source)))
}
if (!is_full) {
  message(
    "R torch's runtime is missing, so only the convlstm_fit() parts ran. The R torch loops were left out."
  )
}
