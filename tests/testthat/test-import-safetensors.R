skip_if_not_installed("jsonlite")

whole <- readBin(test_path("fixtures", "keras.safetensors"), "raw", 1e5)
header_size <- readBin(whole, "integer", size = 4, endian = "little")

import_bytes <- function(bytes, extension = ".safetensors") {
  path <- withr::local_tempfile(fileext = extension)
  writeBin(bytes, path)
  convlstm_import(path)
}

with_header <- function(pattern, replacement) {
  header <- charToRaw(sub(pattern, replacement, rawToChar(whole[8 + seq_len(header_size)]), fixed = TRUE))
  c(writeBin(c(length(header), 0L), raw(), endian = "little"), header, whole[-seq_len(8 + header_size)])
}

test_that("a file cut at any length is said to be cut short", {
  withr::local_seed(1)
  edges <- c(0:10, header_size + 7:9, length(whole) - c(1, 4, 500))
  for (size in c(edges, sample(length(whole) - 1, 30))) {
    expect_input_error(import_bytes(whole[seq_len(size)]), "is cut short")
  }
  expect_no_error(check_safetensors(test_path("fixtures", "keras.safetensors"), NULL))
  expect_no_error(check_safetensors(test_path("fixtures", "state-dict-1.safetensors"), NULL))
})

test_that("a header that does not describe the data is damaged", {
  damages <- list(
    c("[12]", "[13]"),
    c("[12]", "[-12]"),
    c('"shape":[12],', ""),
    c("F32", "F33"),
    c("[0,48]", "[4,52]"),
    c("[0,48]", "[48]"),
    c("[0,48]", "null"),
    c("conv_lstm2d_1/conv_lstm_cell/bias", "conv_lstm2d/conv_lstm_cell/bias"),
    c('{"dtype"', '"dtype"')
  )
  for (damage in damages) {
    expect_input_error(import_bytes(with_header(damage[[1]], damage[[2]])), "is damaged")
  }
})

test_that("other formats get the way to convert them", {
  zip <- c(charToRaw("PK\003\004"), as.raw(1:20))
  hdf5 <- c(as.raw(0x89), charToRaw("HDF\r\n\032\n"), raw(20))
  expect_input_error(import_bytes(zip, ".keras"), "save_file\\(\\{w.path")
  expect_input_error(import_bytes(hdf5, ".weights.h5"), "load_weights")
  expect_input_error(import_bytes(hdf5, ""), "load_weights")
  expect_input_error(import_bytes(zip, ".pth"), "load_state_dict")
  expect_input_error(import_bytes(charToRaw("<!DOCTYPE html>")), "must be a safetensors file")
})
