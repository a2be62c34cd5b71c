# Writes the table of src/libtorch/graph/saved_fields.h, from the header in which this LibTorch
# declares its autograd nodes. Returns the name of the file.
write_saved_fields <- function(home) {
  header <- "torch/csrc/autograd/generated/Functions.h"
  lines <- readLines(file.path(home, "include", header))
  struct <- "^struct (TORCH_API )?(\\w+) : public .*"
  field <- "^ +(SavedVariable|std::vector<SavedVariable>) (\\w+);$"
  structs <- grep(struct, lines)
  fields <- grep(field, lines)
  owners <- sub(struct, "\\2", lines[structs])[findInterval(fields, structs)]
  name <- "generated/saved_fields.cpp"
  write_if_changed(
    c(
      "// Written by configure.",
      '#include "libtorch/graph/saved_fields.h"',
      sprintf("#include <%s>", header),
      "const std::vector<torchmem::graph::SavedField>& torchmem::graph::saved_fields() {",
      "  using namespace torch::autograd::generated;",
      "  static const std::vector<SavedField> fields{",
      sprintf('      {"%s", &%s::%s},', owners, owners, sub(field, "\\2", lines[fields])),
      "  };",
      "  return fields;",
      "}"
    ),
    file.path("src", name)
  )
  name
}
