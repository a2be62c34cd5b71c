test_that("shapes and keys are the tutorial's", {
  expect_equal(
    parameter_shapes(new_architecture(1, c(64, 1), c(3, 3))),
    list(
      cell_list.0.conv.weight = c(256, 65, 3, 3),
      cell_list.0.conv.bias = 256,
      cell_list.1.conv.weight = c(4, 65, 3, 3),
      cell_list.1.conv.bias = 4
    )
  )
})

test_that("single values serve every layer and axis", {
  architecture <- new_architecture(
    2,
    5,
    list(c(2, 3)),
    n_layers = 2,
    dilations = c(1, 2),
    bidirectional = TRUE
  )
  expect_equal(architecture$dilations, list(c(1, 1), c(2, 2)))
  expect_equal(parameter_shapes(architecture)$reverse_list.1.conv.weight, c(20, 15, 2, 3))
})

test_that("bad sizes are refused with what was expected and what came", {
  expect_input_error(new_architecture(NA, 4, 3), "`input_dim` must be a whole number of at least 1, not NA")
  expect_input_error(new_architecture(1, 0, 3), "`hidden_dims` must be whole numbers of at least 1, not 0")
  expect_input_error(new_architecture(1, 4, 2.5), "`kernel_sizes` .* not 2.5")
  expect_input_error(new_architecture(1, "4", 3), "not \"4\"")
  expect_input_error(new_architecture(1, numeric(), 3), "`hidden_dims`")
  expect_input_error(new_architecture(1, c(4, 4), c(3, 3, 3)), "each of the 2 layers, not 3")
  expect_input_error(new_architecture(1, c(4, 4), 3, n_layers = 3), "each of the 3 layers, not 2")
  expect_input_error(new_architecture(1, 4, list(1:3)), "2 axes, not 3")
  expect_input_error(new_architecture(1, 4, 3, bias = NA), "TRUE or FALSE, not NA")
  expect_input_error(new_architecture(1, 4, 3, circular = 1), "`circular`")
  expect_input_error(new_architecture(1, 1e6, 3), "fewer than 2\\^31 weights")
  expect_input_error(new_architecture(1, 4, 3, n_layers = 1e9), "from 1 to 1024")
})
