nodes_header <- "torch/csrc/autograd/generated/Functions.h"
saved_field <- "^ +(SavedVariable|std::vector<SavedVariable>) (\\w+);$"

# Whether this LibTorch declares the fields as write_saved_fields() expects.
has_saved_fields <- function(home) {
  path <- file.path(home, "include", nodes_header)
  file.exists(path) && any(grepl(saved_field, readLines(path)))
}

# Writes the table of src/libtorch/graph/saved_fields.h, from the header in which this LibTorch
# declares its autograd nodes. Returns the name of the file.
write_saved_fields <- function(home) {
  lines <- readLines(file.path(home, "include", nodes_header))
  struct <- "^struct (TORCH_API )?(\\w+) : public .*"
  structs <- grep(struct, lines)
  fields <- grep(saved_field, lines)
  owners <- sub(struct, "\\2", lines[structs])[findInterval(fields, structs)]
  name <- "generated/saved_fields.cpp"
  write_if_changed(
    c(
      "// Written by configure.",
      '#include "libtorch/graph/saved_fields.h"',
      sprintf("#include <%s>", nodes_header),
      "const std::vector<torchmem::graph::SavedField>& torchmem::graph::saved_fields() {",
      "  using namespace torch::autograd::generated;",
      "  static const std::vector<SavedField> fields{",
      sprintf('      {"%s", &%s::%s},', owners, owners, sub(saved_field, "\\2", lines[fields])),
      "  };",
      "  return fields;",
      "}"
    ),
    file.path("src", name)
  )
  name
}
