# Shares tasks among mirai's daemons, if the user has set any, and else does them here.
#
# A team calls one function of this package, `work(context, task, engine, call)`. The context goes to each worker once.
# A task whose worker dies, or that no worker is left for, is done in this process.

has_workers <- function() {
  isNamespaceLoaded("mirai") && !native_is_forked() && mirai::daemons_set()
}

worker_count <- function() {
  if (has_workers()) mirai::info()[["connections"]] else 0
}

process_id <- function() {
  paste(Sys.info()[["nodename"]], Sys.getpid())
}

machine_of <- function(process) {
  sub(" [0-9]+$", "", process)
}

# One that `is_alone` uses no workers.
local_team <- function(work, context, engine, call, frame = caller_env(), is_alone = FALSE) {
  the$count_of_teams <- (the$count_of_teams %||% 0) + 1
  team <- rlang::env(
    id = paste(process_id(), the$count_of_teams),
    work = work,
    context = context,
    engine = engine,
    call = call,
    is_alone = is_alone || !has_workers(),
    members = character(), # the workers that have said who they are
    joined = character() # those of them that have the context
  )
  # Each is kept busy for a moment, so that all of them answer.
  greetings <- lapply(seq_len(if (is_alone) 0 else worker_count()), function(i) {
    mirai::mirai(c(asNamespace("torchmem")$do_task("", NULL, NULL), Sys.sleep(0.05)))
  })
  lapply(greetings, function(sent) read_reply(team, await(sent)))
  withr::defer(
    if (length(team$members) > 0 && worker_count() > 0) mirai::everywhere(asNamespace("torchmem")$leave_team()),
    envir = frame
  )
  team
}

# Calls `visit(result, task)` for each task, in order. Only a few results wait at a time.
for_each_result <- function(team, tasks, visit) {
  ahead <- if (team$is_alone) 0 else 2 * worker_count()
  if (ahead == 0 && !team$is_alone) {
    tell_of_own_work(team, "No daemon is connected")
  }
  sent <- list()
  for (i in seq_along(tasks)) {
    while (length(sent) < min(i - 1 + ahead, length(tasks))) {
      sent[[length(sent) + 1]] <- send_task(team, tasks[[length(sent) + 1]])
    }
    result <- if (ahead > 0) receive(team, sent[[i]], tasks[[i]])
    sent[i] <- list(NULL)
    visit(result %||% get(team$work)(team$context, tasks[[i]], team$engine, team$call), tasks[[i]])
  }
}

tell_of_own_work <- function(team, cause) {
  if (is.null(team$has_told)) {
    cli::cli_inform("{cause}, so this process does that work itself.", class = "torchmem_message_workers")
  }
  team$has_told <- TRUE
}

# With `welcome`, it brings all that a worker needs to join the team. Any worker may get it.
send_task <- function(team, task, welcome = length(team$joined) < length(team$members)) {
  joining <- if (welcome) {
    list(
      work = team$work,
      context = team$context,
      members = team$members,
      asked = team$engine$asked,
      host = list(process = process_id(), threads = team$engine$threads, workers = worker_count())
    )
  }
  message <- list(team$id, task, joining)
  mirai::mirai(do.call(asNamespace("torchmem")$do_task, message), .args = list(message = message))
}

# The result of a task that has been sent, or NULL if its worker is gone.
receive <- function(team, sent, task) {
  repeat {
    reply <- read_reply(team, await(sent))
    if (is.null(reply) || !is.null(reply$result)) {
      return(reply$result)
    }
    sent <- send_task(team, task, welcome = TRUE)
  }
}

# Notes who has answered, and raises its error. NULL if nobody has.
read_reply <- function(team, reply) {
  if (mirai::is_mirai_error(reply)) {
    abort_build(c("A worker could not run torchmem.", x = "{as.character(reply)}"), call = team$call)
  }
  if (mirai::is_error_value(reply)) {
    tell_of_own_work(team, "A daemon has gone")
    team$joined <- team$members # any that has not joined will say so
    return(NULL)
  }
  if (!identical(reply$version, getNamespaceVersion("torchmem"))) {
    abort_build("A worker has torchmem {reply$version}, which is not this version.", call = team$call)
  }
  if (!is.null(reply$error)) {
    kind <- c("worker", if (ran_out_of_memory(reply$error)) "memory")
    abort_torchmem(kind, "A worker has failed.", parent = reply$error, call = team$call, .envir = environment())
  }
  team$members <- union(team$members, reply$process)
  team$joined <- (if (is.null(reply$result)) setdiff else union)(team$joined, reply$process)
  reply
}

# A task would wait for ever once the last daemon has gone, and so is then cancelled.
await <- function(sent) {
  withr::defer(if (mirai::unresolved(sent)) mirai::stop_mirai(sent))
  polls <- 0
  while (mirai::unresolved(sent)) {
    polls <- polls + 1
    if (polls %% 200 == 0 && worker_count() == 0) {
      return(structure(19L, class = "errorValue"))
    }
    Sys.sleep(if (polls < 50) 0.0005 else 0.003)
  }
  sent$data
}

# On a worker. The reply says who it is, and has the `result` or an `error` unless it has yet to join the team.
do_task <- function(id, task, joining) {
  reply <- list(process = process_id(), version = getNamespaceVersion("torchmem"))
  if (!identical(the$team$id, id)) {
    if (!reply$process %in% joining$members) {
      return(reply)
    }
    the$team <- c(list(id = id), joining)
  }
  run <- function(team) {
    need_fit_engine("A worker", NULL)
    get(team$work)(team$context, task, local_engine(worker_device(team), worker_threads(team)), NULL)
  }
  c(reply, tryCatch(list(result = run(the$team)), error = function(error) list(error = error)))
}

leave_team <- function() {
  the$team <- NULL
}

# The workers of one machine take its cards in turn, unless a card is named.
worker_device <- function(team) {
  if (team$asked$device != "cuda") {
    return(team$asked$device)
  }
  neighbours <- team$members[machine_of(team$members) == machine_of(process_id())]
  exists <- function(card) !inherits(or_obstacle(find_device(paste0("cuda:", card))), "error")
  cards <- Position(Negate(exists), seq_along(neighbours), nomatch = length(neighbours))
  paste0("cuda:", (match(process_id(), neighbours) - 1) %% cards)
}

# Workers on the host's own machine share its threads.
worker_threads <- function(team) {
  host <- team$host
  team$asked$threads %||%
    if (machine_of(host$process) == machine_of(process_id())) max(host$threads %/% host$workers, 1)
}
