test_that("a loop over the cell equals the layer", {
  skip_without_torch()
  model <- nn_convlstm(2, 5, 3, peephole = TRUE)
  cell <- model$cell_list[[1]]
  x <- torch::torch_randn(2, 4, 2, 6, 7, requires_grad = TRUE)
  state <- cell$init_hidden(2, height = 6, width = 7)
  for (t in 1:4) {
    state <- cell(x[, t, , , ], state)
  }
  leaves <- c(x, model$parameters)
  expect_close(with_gradients(state, leaves), with_gradients(model(x)[[2]][[1]], leaves))
})

test_that("it sees every way of changing a weight", {
  skip_without_torch()
  cell <- nn_convlstm_cell(8, 16, 3)
  theirs <- models$handwritten_cell(8, 16, 3, TRUE)
  x <- torch::torch_randn(4, 8, 12, 12)
  changes <- list(
    function() torch::with_no_grad(cell$conv$weight$mul_(2)),
    function() cell$conv$weight$data()$add_(0.01),
    function() cell$conv$weight$set_data(cell$conv$weight$detach() / 3),
    function() cell$conv$register_parameter("weight", torch::nn_parameter(cell$conv$weight$detach() * 2)),
    function() cell$load_state_dict(nn_convlstm_cell(8, 16, 3)$state_dict())
  )
  for (change in changes) {
    cell(x)
    change()
    theirs$load_state_dict(cell$state_dict())
    expect_close(cell(x), theirs(x, cell$init_hidden(4, 12, 12)))
  }
})

test_that("bad calls are refused", {
  skip_without_torch()
  cell <- nn_convlstm_cell(1, 2, 3)
  x <- torch::torch_zeros(2, 1, 4, 4)
  expect_input_error(cell(x$unsqueeze(2)), "4 dimensions")
  expect_input_error(cell(x, x), "two tensors")
  expect_input_error(cell(x, list(x, x)), "\\(2, 2, 4, 4\\), not \\(2, 1, 4, 4\\)")
  expect_input_error(nn_convlstm_cell(1, c(2, 3), 3), "`hidden_dim` must be a whole number")
})
