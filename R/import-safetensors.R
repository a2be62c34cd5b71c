# Reads a file of weights. The safetensors package trusts a file's header, and pads a short read
# with whatever is in memory, so the header is held against the file first.

safetensors_widths <- c(
  BOOL = 1,
  U8 = 1,
  I8 = 1,
  I16 = 2,
  I32 = 4,
  I64 = 8,
  F16 = 2,
  BF16 = 2,
  F32 = 4,
  F64 = 8
)

# The format's own bound.
longest_safetensors_header <- 1e8

read_safetensors <- function(path, call) {
  if (!file.exists(path) || dir.exists(path)) {
    abort_input("{.arg weights} must be a file that exists, not {.file {path}}.", call = call)
  }
  check_safetensors(path, call)
  need_torch("Reading a safetensors file", call)
  tensors <- safetensors::safe_load_file(path, framework = "torch")
  tensors[seq_along(tensors)]
}

check_safetensors <- function(path, call) {
  size <- file.size(path)
  need_bytes <- function(count) {
    if (size < count) {
      abort_input(
        c(
          "{.file {path}} is cut short: it has {size} byte{?s}, and needs at least {sprintf('%.0f', count)}.",
          i = "Download or copy it again."
        ),
        call = call
      )
    }
  }
  # Eight bytes give the length of the header, which is a JSON object.
  start <- readBin(path, "raw", 9)
  header_size <- sum(as.double(utils::head(start, 8)) * 256^(seq_len(min(size, 8)) - 1))
  if (header_size > longest_safetensors_header || (size > 8 && start[[9]] != charToRaw("{"))) {
    refuse_other_format(path, start, call)
  }
  need_bytes(8 + max(header_size, 2))
  entries <- tryCatch(
    jsonlite::parse_json(rawToChar(readBin(path, "raw", 8 + header_size)[-(1:8)]), simplifyVector = TRUE),
    error = function(error) abort_input("{.file {path}} is damaged: its header is not JSON.", call = call)
  )
  need_bytes(8 + header_size + safetensors_data_size(entries[names(entries) != "__metadata__"], path, call))
}

# The tensors must lie end to end, each as long as its type and shape say.
safetensors_data_size <- function(entries, path, call) {
  sound <- vapply(entries, is_sound_entry, TRUE) & !duplicated(names(entries))
  if (!all(sound)) {
    abort_input(
      "{.file {path}} is damaged, or has a type that R cannot read: see {.val {names(entries)[!sound]}}.",
      call = call
    )
  }
  offsets <- vapply(entries, function(entry) as.double(entry[["data_offsets"]]), numeric(2))
  offsets <- offsets[, order(offsets[1, ], offsets[2, ]), drop = FALSE]
  if (any(offsets[1, ] != utils::head(c(0, offsets[2, ]), -1))) {
    abort_input("{.file {path}} is damaged: its tensors overlap, or leave gaps.", call = call)
  }
  max(0, offsets)
}

is_sound_entry <- function(entry) {
  is.list(entry) &&
    rlang::is_string(entry[["dtype"]], names(safetensors_widths)) &&
    (identical(entry[["shape"]], list()) || are_counts(entry[["shape"]], 0, 2^53)) &&
    are_counts(entry[["data_offsets"]], 0, 2^53) &&
    identical(
      diff(as.double(entry[["data_offsets"]])),
      prod(unlist(entry[["shape"]])) * safetensors_widths[[entry[["dtype"]]]]
    )
}

refuse_other_format <- function(path, start, call) {
  is_keras <- grepl("[.](keras|h5|hdf5)$", path, ignore.case = TRUE) ||
    identical(start[2:4], charToRaw("HDF"))
  is_pytorch <- grepl("[.](pt|pth|ckpt|bin)$", path, ignore.case = TRUE)
  abort_input(
    c(
      "{.file {path}} must be a safetensors file, but is not.",
      if (is_keras) {
        c(
          i = "Convert it in Python. Load the model with {.code keras.models.load_model()}, or build it and call
               {.code model.load_weights()}, and then:",
          " " = "from safetensors.numpy import save_file",
          " " = 'save_file({{w.path: w.numpy() for w in model.weights}}, "weights.safetensors")',
          i = "With the keras3 package, pass {.code get_weights(model)} instead of a path."
        )
      } else if (is_pytorch) {
        c(i = "For a PyTorch state dict, pass {.code torch::load_state_dict(path)} instead of the path.")
      }
    ),
    call = call
  )
}
