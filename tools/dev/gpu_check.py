"""Builds the C++, checks it on a GPU, and benchmarks it against PyTorch.

It needs CMake, PyTorch and CUDA's headers, and neither R nor a network. The most informative stages come first,
and each result is printed and saved as it comes. What the deadline leaves out, --resume takes up.
"""

import argparse
import dataclasses
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from gpu_stages import ROOT, SHAPES, Finding, Machine, OutOfTime, Skipped, Stage, list_stages, summarise

# Stages that have ended like this are not repeated by --resume.
SETTLED = ("ok", "skipped")


@dataclasses.dataclass
class Result:
    outcome: str
    detail: str
    seconds: float
    figures: list[float]
    log: str


class Runner:
    """Runs commands, none of them past the deadline."""

    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    def left(self) -> float:
        return self.deadline - time.monotonic()

    def __call__(self, command: Sequence[object], seconds: float, request: str = "", **variables: str) -> Finding:
        """The last line of the output is the finding's detail. An error has all that was printed."""
        allowed = min(seconds, self.left())
        with subprocess.Popen(
            [str(word) for word in command], env=os.environ | variables, text=True, errors="replace",
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(request, timeout=allowed)
            except BaseException as stop:
                os.killpg(process.pid, signal.SIGKILL)  # a build has children
                if not isinstance(stop, subprocess.TimeoutExpired):
                    raise
                if allowed < seconds:
                    raise OutOfTime("the deadline came") from None
                raise RuntimeError(f"it did not end in {seconds:.0f} s") from None
        log = (errors + output).strip()[-20000:]
        last_line = (output.strip() or errors.strip()).rpartition("\n")[2]
        if process.returncode != 0:
            raise RuntimeError(f"exit {process.returncode}: {last_line}\n{log}")
        return Finding(last_line, log)


def attempt(stage: Stage) -> Result:
    started = time.monotonic()
    try:
        outcome, found = "ok", stage.work()
    except (Skipped, OutOfTime, OSError, ValueError, RuntimeError) as error:
        detail, _, log = str(error).partition("\n")
        found = Finding(detail, log)
        if isinstance(error, OutOfTime):
            outcome = "unfinished"
        else:
            outcome = "skipped" if isinstance(error, Skipped) or stage.is_optional else "FAILED"
    return Result(outcome, found.detail, round(time.monotonic() - started, 1), found.figures, found.log)


def save(results: dict[str, Result], paths: Sequence[Path]) -> None:
    text = json.dumps({name: dataclasses.asdict(result) for name, result in results.items()}, indent=2)
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(path.name + ".new")
        draft.write_text(text)
        draft.replace(path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deadline", type=float, default=9, metavar="MINUTES", help="for the whole run (default: 9)")
    parser.add_argument("--stages", type=re.compile, default="", metavar="REGEX", help="only those whose names match")
    parser.add_argument("--list", action="store_true", help="name the stages, and run none")
    parser.add_argument("--quick", action="store_true", help="only the first stages, which take a few minutes")
    parser.add_argument("--resume", action="store_true", help="keep what the last run has settled on this card")
    parser.add_argument("--results", type=Path, metavar="FILE", help="where to save a copy of the results")
    parser.add_argument("--shape", metavar="WORDS", help=f'time this shape alone, as in "{SHAPES["tutorial"]}"')
    parser.add_argument("--folder", type=Path, default=ROOT / ".build" / "gpu", help="for the build and the results")
    parser.add_argument("--programs", type=Path, metavar="FOLDER", help="take the programs from here, and build none")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    run = Runner(60 * args.deadline)
    machine = Machine(run, args.programs or args.folder, shutil.which("compute-sanitizer"))
    shapes = {"own": args.shape} if args.shape else SHAPES
    needed = [Stage("build", machine.build)] * (args.programs is None) + [Stage("card", machine.find_card)]
    chosen = [stage for stage in list_stages(machine, shapes, args.quick) if args.stages.search(stage.name)]
    if args.list:
        print(*(stage.name for stage in chosen), sep="\n")
        return 0

    # So that the commands end too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    kept = args.folder / "results.json"
    earlier = json.loads(kept.read_text()) if args.resume and kept.exists() else {}
    results = {name: Result(**fields) for name, fields in earlier.items()}

    def is_settled(stage: Stage) -> bool:
        return stage.name in results and results[stage.name].outcome in SETTLED

    for stage in needed + [stage for stage in chosen if not is_settled(stage)]:
        if run.left() <= 0:
            break
        print(f"{stage.name:44}", end="", flush=True)
        result = attempt(stage)
        print(f"{result.outcome:11}{result.seconds:6.1f} s  {result.detail}", flush=True)
        if result.outcome == "FAILED" or stage.shows_log:
            print(*(f"    {line}" for line in result.log[-4000:].splitlines()), sep="\n", flush=True)
        if stage.name == "card" and is_settled(stage) and result.outcome == "ok":
            if result.detail != results["card"].detail:
                sys.exit(f"The last run was on {results['card'].detail}, so this one cannot resume it.")
        results[stage.name] = result
        save(results, [kept, *filter(None, [args.results])])
        if stage in needed and result.outcome != "ok":
            break

    print(*summarise({name: result.figures for name, result in results.items()}), sep="\n")
    failed = sum(result.outcome == "FAILED" for result in results.values())
    left = sum(stage.name not in results or results[stage.name].outcome == "unfinished" for stage in chosen)
    print(f"{failed} stages failed, and {left} are left for --resume. The whole of it is in {args.results or kept}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
