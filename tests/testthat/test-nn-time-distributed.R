test_that("each frame gets what the module gives it alone, also when saved", {
  skip_without_torch()
  torch::local_torch_manual_seed(1)
  for (device in test_devices) {
    inner <- torch::nn_conv2d(2, 3, 2, stride = 2)$to(device = device)
    model <- nn_time_distributed(inner)
    x <- torch::torch_rand(4, 3, 2, 6, 8, device = device)$transpose(1, 2)$requires_grad_()
    by_frame <- function(x) torch::torch_stack(lapply(x$unbind(2), inner), 2)
    inputs <- c(x, inner$parameters)
    expect_close(with_gradients(model(x), inputs), with_gradients(by_frame(x), inputs), float_tolerance(device))
    expect_named(model$state_dict(), c("module.weight", "module.bias"))

    file <- withr::local_tempfile()
    torch::torch_save(model, file)
    expect_close(torch::torch_load(file, device)(x), model(x), 0)
  }
})

test_that("a trace takes any batch and grid, and refuses another number of steps", {
  skip_without_torch()
  model <- nn_time_distributed(torch::nn_conv2d(2, 3, 2))
  traced <- torch::jit_trace(model, torch::torch_rand(3, 4, 2, 6, 8))
  other <- torch::torch_rand(1, 4, 2, 4, 4)
  expect_close(traced(other), model(other), 1e-6)
  expect_error(traced(torch::torch_rand(2, 2, 2, 4, 4)), "Expected 4 elements")
})

test_that("what is no sequence, or gives no frames back, is refused", {
  skip_without_torch()
  x <- torch::torch_rand(2, 3, 4)
  expect_input_error(nn_time_distributed(torch::nn_relu), "generator")
  relu <- nn_time_distributed(torch::nn_relu())
  expect_input_error(relu(1), "must be a torch tensor")
  expect_input_error(relu(torch::torch_rand(3)), "at least one step")
  expect_input_error(nn_time_distributed(torch::nn_flatten(1))(x), "each of the 6 frames, not one of shape")
  pair <- torch::nn_module(forward = function(x) list(x, x))
  expect_input_error(nn_time_distributed(pair())(x), "must return one tensor")
})
