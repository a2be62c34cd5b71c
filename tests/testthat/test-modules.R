test_that("module_field() finds what R torch's own lookup does", {
  skip_without_torch()
  model <- nn_convlstm(1, 2, 3, bias = FALSE)
  model$scale <- torch::nn_parameter(torch::torch_ones(1))
  model$count <- torch::nn_buffer(torch::torch_zeros(1))
  model$eval()
  for (module in list(model, attr(model, "module"))) {
    for (name in c("scale", "count", "cell_list", "children", "memory", "training", "absent")) {
      expect_identical(module_field(module, name), module[[name]])
    }
  }
  expect_null(module_field(model$cell_list[[1]]$conv, "bias"))
  expect_null(module_field(NULL, "children"))
})
