choose_cuda <- function(build) list(enabled = FALSE, status = "is not used")
