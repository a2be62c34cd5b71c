# Test programs, built with R's own compiler and flags.

r_command <- function(args, ...) {
  system2(file.path(R.home("bin"), "R"), c("CMD", args), ...)
}

# Words for a Makefile, from which a shell will read them.
make_text <- function(words) {
  plain <- grepl("^[-+=,.:/_[:alnum:]]*$", words)
  words[!plain] <- shQuote(words[!plain], type = "sh")
  gsub("([$])", "$$", gsub("#", "\\#", paste(words, collapse = " "), fixed = TRUE))
}

in_scratch_folder <- function(code) {
  folder <- tempfile("probe")
  dir.create(folder)
  old <- setwd(folder)
  on.exit({
    setwd(old)
    unlink(folder, recursive = TRUE)
  })
  code
}

# Whether `source` compiles into a library that a new R process can load with every symbol bound.
loads <- function(source, cppflags, libs) {
  in_scratch_folder({
    writeLines(source, "probe.cpp")
    writeLines(
      c(
        "CXX_STD = CXX17",
        paste("PKG_CPPFLAGS =", make_text(cppflags)),
        paste("PKG_LIBS =", make_text(libs))
      ),
      "Makevars"
    )
    writeLines("dyn.load(paste0('./probe', .Platform$dynlib.ext), now = TRUE)", "load.R")
    rscript <- file.path(R.home("bin"), "Rscript")
    r_command(c("SHLIB", "probe.cpp"), stdout = FALSE, stderr = FALSE) == 0 &&
      system2(rscript, "load.R", stdout = FALSE, stderr = FALSE) == 0
  })
}

link_flags <- function(folder, libraries) {
  c(paste0("-L", folder), paste0("-Wl,-rpath,", folder), paste0("-l", libraries))
}

# The flags that link to the LibTorch in `home`, or NULL if none do.
libtorch_flags <- function(home) {
  include <- file.path(home, "include", c("", "torch/csrc/api/include"))
  cppflags <- c(rbind("-isystem", include))
  libs <- link_flags(file.path(home, "lib"), c("torch_cpu", "c10"))
  probe <- c("#include <c10/core/Device.h>", "int probe() { return c10::Device(\"cpu\").index(); }")
  # LibTorch 2.6 comes in both of libstdc++'s string ABIs.
  for (abi in list(NULL, "-D_GLIBCXX_USE_CXX11_ABI=0")) {
    if (loads(probe, c(cppflags, abi), libs)) {
      return(list(cppflags = cppflags, abi = abi, libs = libs))
    }
  }
  NULL
}
