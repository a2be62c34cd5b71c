library(testthat)
library(torchmem)

test_check("torchmem")
