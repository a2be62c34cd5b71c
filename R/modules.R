# Makes the module generators, once R torch is known to work.

# torch_save() stores a module's methods, so whatever they call is part of the saved format. They
# call this function and nothing else. Its name and its method names are permanent, and the
# functions behind it must give a default to every field that an older module lacks.
module_method <- function(.method, .self, ...) {
  method <- switch(
    .method,
    convlstm_initialize = convlstm_initialize,
    convgru_initialize = convgru_initialize,
    convlstm_forward = stack_forward,
    cell_initialize = cell_initialize,
    gru_cell_initialize = gru_cell_initialize,
    cell_forward = cell_forward,
    cell_init_hidden = cell_init_hidden,
    time_distributed_initialize = time_distributed_initialize,
    time_distributed_forward = time_distributed_forward,
    forecaster_initialize = forecaster_initialize,
    forecaster_forward = forecaster_forward,
    checkpoint_forward = checkpoint_forward,
    abort_build("This module was saved by a later torchmem: it needs the method {.val {(.method)}}.")
  )
  method(.self, ...)
}

# A method from an exported function that, as torch's own initialize methods do, fills in `self`.
as_initializer <- function(constructor) {
  force(constructor)
  function(.self, ...) {
    environment(constructor) <- rlang::env(environment(constructor), self = .self)
    constructor(...)
  }
}

# A method with the arguments of `template`, which hands them all to module_method().
new_method <- function(name, template) {
  arguments <- rlang::fn_fmls(template)
  rlang::new_function(arguments, rlang::expr(module_method(!!name, self, !!!rlang::fn_fmls_syms(template))))
}

# Whether `method` is what new_method() makes for `name`.
calls_method <- function(method, name) {
  code <- if (is.function(method)) body(method)
  rlang::is_call(code, "module_method") && identical(code[[2]], name)
}

# `template` and `forward` give the arguments of the two methods, whose names start with the two prefixes.
new_generator <- function(class, prefix, template, forward, ..., forward_prefix = prefix) {
  torch::nn_module(
    class,
    initialize = new_method(paste0(prefix, "_initialize"), template),
    forward = new_method(paste0(forward_prefix, "_forward"), forward),
    ...,
    parent_env = topenv()
  )
}

define_modules <- function(namespace) {
  new_cell <- function(class, prefix, template) {
    new_generator(
      class,
      prefix,
      template,
      function(x, prev_states = NULL, ...) NULL,
      init_hidden = new_method("cell_init_hidden", function(batch_size, ...) NULL),
      forward_prefix = "cell"
    )
  }
  new_stack_module <- function(class, prefix, template) {
    forward <- function(x, state = NULL, lengths = NULL, ..., steps = NULL) NULL
    new_generator(class, prefix, template, forward, forward_prefix = "convlstm")
  }
  namespace$nn_convlstm_cell <- new_cell("nn_convlstm_cell", "cell", nn_convlstm_cell)
  namespace$nn_convgru_cell <- new_cell("nn_convgru_cell", "gru_cell", nn_convgru_cell)
  namespace$nn_convlstm <- namespace$convlstm <- new_stack_module("nn_convlstm", "convlstm", nn_convlstm)
  namespace$nn_convgru <- new_stack_module("nn_convgru", "convgru", nn_convgru)
  namespace$nn_time_distributed <- new_generator(
    "nn_time_distributed",
    "time_distributed",
    nn_time_distributed,
    function(x, ...) NULL
  )
  the$forecaster <- new_generator(
    "nn_convlstm_forecaster",
    "forecaster",
    function(fit) NULL,
    function(x, ...) NULL
  )
}
