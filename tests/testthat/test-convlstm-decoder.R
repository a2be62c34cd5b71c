test_that("a model without input is one whose input is zero, with its gradients", {
  skip_without_torch()
  local_quiet_plain_route()
  withr::local_seed(1)
  torch::local_torch_manual_seed(1)
  for (device in test_devices) {
    for (rank in 1:3) {
      grid <- sample(3:6, rank)
      make <- function(inputs) {
        nn_convlstm(inputs, c(3, 2), 3, grid_rank = rank, bidirectional = rank == 1)$to(device = device)
      }
      usual <- make(2)
      decoder <- make(0)
      is_first <- grepl("[.]0[.]conv[.]weight$", names(usual$parameters))
      recurrent <- function(all) replace(all, is_first, lapply(all[is_first], function(weight) weight$narrow(2, 3, 3)))
      decoder$load_state_dict(recurrent(usual$parameters))
      state <- usual(torch::torch_rand(c(2, 2, 2, grid), device = device))[[2]]
      state <- rapply(state, function(part) part$detach()$requires_grad_(), how = "replace")
      found <- function(model, ...) {
        result <- model(..., state = state, lengths = c(2, 4))
        loss <- result[[1]][[2]]$square()$sum()
        list(result, torch::autograd_grad(loss, unname(c(model$parameters, unlist(state)))))
      }
      expected <- found(usual, torch::torch_zeros(c(2, 4, 2, grid), device = device))
      expected[[2]][seq_along(is_first)] <- recurrent(expected[[2]][seq_along(is_first)])
      expect_close(found(decoder, NULL, steps = 4), expected, float_tolerance(device))
    }
  }
})

test_that("its cell takes the same steps", {
  skip_without_torch()
  decoder <- nn_convlstm(0, 3, 3, returns = "last")
  cell <- decoder$cell_list[[1]]
  state <- replicate(2, torch::torch_rand(2, 3, 5, 5))
  expect_close(cell(NULL, cell(NULL, state))[[1]], decoder(NULL, list(state), steps = 2), 1e-5)
})

test_that("it needs a state and steps, and no other model takes them in place of input", {
  skip_without_torch()
  decoder <- nn_convlstm(0, 3, 3)
  state <- list(replicate(2, torch::torch_rand(2, 3, 5, 5)))
  x <- torch::torch_rand(2, 4, 1, 5, 5)
  expect_input_error(decoder(NULL, steps = 2), "needs a state")
  expect_input_error(decoder(NULL, list(list(x, x)), steps = 2), "4 dimensions")
  expect_input_error(decoder(NULL, state), "`steps` must be")
  expect_input_error(decoder(x, state), "`x` must")
  expect_input_error(nn_convlstm(1, 3, 3)(NULL, state, steps = 2), "`x` must be a torch tensor")
  expect_input_error(nn_convlstm(1, 3, 3)(x, steps = 2), "only for a model with")
})
