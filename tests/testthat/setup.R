# On a busy machine, a progress bar would appear as a message that no test expects.
withr::local_options(cli.progress_show_after = Inf, .local_envir = teardown_env())
