test_that("with a kernel of one cell, a ConvGRU is torch's GRU at each pixel", {
  skip_without_torch()
  torch::torch_manual_seed(1)
  theirs <- torch::nn_gru(3, 5, batch_first = TRUE)
  ours <- nn_convgru(3, 5, 1)
  on_x <- theirs$bias_ih_l1$chunk(3)
  on_h <- theirs$bias_hh_l1$chunk(3)
  ours$load_state_dict(list(
    cell_list.0.conv.weight = torch::torch_cat(list(theirs$weight_ih_l1, theirs$weight_hh_l1), 2)$view(c(15, 8, 1, 1)),
    cell_list.0.bias = torch::torch_cat(list(on_x[[3]], on_x[[1]] + on_h[[1]], on_x[[2]] + on_h[[2]], on_h[[3]]))
  ))
  x <- torch::torch_randn(2, 6, 3, 4, 4, requires_grad = TRUE)
  by_pixel <- function(frames) frames$permute(c(1, 4, 5, 2, 3))$flatten(start_dim = 1, end_dim = 3)
  expect_close(
    with_gradients(by_pixel(ours(x)[[1]][[1]]), list(x)),
    with_gradients(theirs(by_pixel(x))[[1]], list(x))
  )
})

test_that("a ConvGRU's state is a bare tensor, which carries a sequence on in a stack and in a cell", {
  skip_without_torch()
  model <- nn_convgru(2, c(4, 3), 3, strides = c(2, 1))
  x <- torch::torch_randn(2, 6, 2, 7, 8)
  whole <- model(x)
  expect_equal(lapply(whole[[2]], dim), list(c(2, 4, 4, 4), c(2, 3, 4, 4)))
  expect_close(model(x[, 4:6, ..], model(x[, 1:3, ..])[[2]])[[2]], whole[[2]])

  cell <- model$cell_list[[1]]
  h <- cell$init_hidden(2, 7, 8)
  for (step in 1:6) {
    h <- cell(x[, step, ..], h)
  }
  expect_close(h, whole[[2]][[1]])
  decoder <- nn_convgru(0, c(4, 3), 3, returns = "sequence")
  expect_equal(decoder(NULL, whole[[2]], steps = 5)$shape, c(2, 5, 3, 4, 4))
})

test_that("a ConvGRU refuses what is an LSTM's", {
  skip_without_torch()
  model <- nn_convgru(1, 2, 3)
  x <- torch::torch_randn(1, 2, 1, 4, 4)
  h <- model(x)[[2]][[1]]
  expect_input_error(model(x, h), "one `h` for the one layer")
  expect_input_error(model(x, list(list(h, h))), "must be the tensor `h`")
  expect_input_error(nn_convgru(1, 2, 3, peephole = TRUE), "Unknown argument")
  model$cell_list <- torch::nn_module_list(list(nn_convlstm_cell(1, 2, 3)))
  expect_input_error(model(x), "nn_convgru_cell")
})

test_that("a ConvGRU with any options is saved whole, and traced", {
  skip_without_torch()
  model <- nn_convgru(
    1,
    3,
    3,
    strides = 2,
    activation = "relu",
    recurrent_activation = "hard_sigmoid",
    returns = "last"
  )
  x <- torch::torch_randn(2, 3, 1, 7, 6)
  path <- withr::local_tempfile()
  torch::torch_save(model, path)
  expect_close(torch::torch_load(path)(x), model(x), 0)
  traced <- aged_trace(model, x)
  expect_close(traced(x[1, .., drop = FALSE]), model(x[1, .., drop = FALSE]))
  expect_error(traced(torch::torch_randn(2, 3, 1, 8, 6)), "split")
})
