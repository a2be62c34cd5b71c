"""What gpu_check.py does on a GPU, and in which order."""

import dataclasses
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# In the words of inst/bench/protocol.R.
SHAPES = {
    "tutorial": "100 5 1 24x24 64,1 3",
    "video": "4 10 16 16x16 128,128,128,128 5",
    "long": "4 100 4 32x32 32,32 3",
    "small": "4 12 1 16x16 16 3",
}
# With the least compute capability for each. The first is torch's default, which is float32 on an older card.
PRECISIONS = {"tf32": 0, "bfloat16": 80, "float32": 80, "float16": 70}
# Of the layers whose weights and optimizer are spilled, at 64 MiB a tensor.
SPILLING_WIDTH = 4096
BUILD_SECONDS = 1800
CHECK_SECONDS = 180
BENCHMARK_SECONDS = 120  # for each contender on each shape, compiling included
# A training step should be this many times as fast as PyTorch eager, and as the best of PyTorch.
TARGET_OVER_EAGER = 3
TARGET_OVER_BEST = 1.5
# What compute-sanitizer says of a card, or of a container, that it cannot attach to.
SANITIZER_REFUSALS = ("not supported", "Failed to initialize", "terminated before first instrumented API call")

ASK_PYTORCH = """
import json, torch
from torch.utils.cpp_extension import CUDA_HOME
print(json.dumps([torch.__path__[0], torch.__version__, torch.compiled_with_cxx11_abi(), CUDA_HOME]))
"""


class Skipped(Exception):
    """The stage cannot run here, which says nothing about torchmem."""


class OutOfTime(Exception):
    """The deadline has cut the stage short."""


@dataclasses.dataclass
class Finding:
    detail: str
    log: str = ""
    figures: list[float] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Stage:
    name: str
    work: Callable[[], Finding]
    is_optional: bool = False  # its failure counts as a skip
    shows_log: bool = False


@dataclasses.dataclass
class Machine:
    run: Callable[..., Finding]
    folder: Path  # of the programs
    sanitizer: str | None
    capability: int = 0

    def build(self) -> Finding:
        libtorch, version, is_new_abi, toolkit = json.loads(self.run([sys.executable, "-c", ASK_PYTORCH], 120).detail)
        options = [f"-DLIBTORCH_HOME={libtorch}", "-DTORCHMEM_CUDA=ON", "-DTORCHMEM_TESTS=OFF"]
        options += ["-DCMAKE_CXX_FLAGS=-D_GLIBCXX_USE_CXX11_ABI=0"] * (not is_new_abi)
        options += [f"-DCMAKE_PREFIX_PATH={toolkit}"] * bool(toolkit) + ["-GNinja"] * bool(shutil.which("ninja"))
        self.run(["cmake", "-S", ROOT, "-B", self.folder, *options], BUILD_SECONDS)
        targets = ["--target", "torchmem_cuda_check", "torchmem_cuda_bench"]
        self.run(["cmake", "--build", self.folder, "--parallel", len(os.sched_getaffinity(0)), *targets], BUILD_SECONDS)

        # The programs look for NVRTC on the search path. It comes with PyTorch, or with the toolkit.
        found = [*Path(libtorch).parent.glob("nvidia/*/lib/libnvrtc.so*"), *Path(sys.prefix).glob("lib/libnvrtc.so*")]
        found += Path(toolkit).glob("lib64/libnvrtc.so*") if toolkit else []
        folders = [os.environ.get("LD_LIBRARY_PATH"), *(str(file.parent) for file in found[:1])]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
        return Finding(f"with PyTorch {version}")

    def find_card(self) -> Finding:
        found = self.run(self.checker("card", 0, "auto"), CHECK_SECONDS)
        self.capability = int(re.findall(r"sm_(\d+)", found.detail)[0])
        return found

    def checker(self, parts: str, cases: int, path: str) -> list[object]:
        return [self.folder / "torchmem_cuda_check", "cuda", cases, parts, path]

    def check(self, parts: str, cases: int, path: str) -> Finding:
        return self.run(self.checker(parts, cases, path), CHECK_SECONDS)

    def sanitize(self, tool: str, path: str) -> Finding:
        if self.sanitizer is None:
            raise Skipped("compute-sanitizer is not on the PATH")
        options = ["--error-exitcode=1", "--report-api-errors=no", "--kernel-name=kns=torchmem_", f"--tool={tool}"]
        try:
            # An access beyond a tensor would stay within the caching allocator's segment, and go unseen.
            command = [self.sanitizer, *options, *self.checker("float32,tf32,bfloat16", 2, path)]
            return self.run(command, CHECK_SECONDS, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
        except RuntimeError as error:
            if any(refusal in str(error) for refusal in SANITIZER_REFUSALS):
                raise Skipped(f"compute-sanitizer refuses this device\n{error}") from error
            raise

    def time_rival(self, shape: str, precision: str, mode: str) -> Finding:
        if find_spec("torch") is None:
            raise Skipped("there is no PyTorch")
        worker = [sys.executable, ROOT / "inst" / "bench" / "worker.py", mode, "cuda", precision]
        return self.time(worker, shape, precision, "store")

    def time_ours(self, shape: str, precision: str, path: str, memory: str) -> Finding:
        worker = [self.folder / "torchmem_cuda_bench", "cuda", "auto", "auto", path, precision]
        return self.time(worker, shape, precision, memory)

    def time(self, worker: Sequence[object], shape: str, precision: str, memory: str) -> Finding:
        """Its figures are the seconds of a step, after warming up, and the peak of allocated bytes."""
        if self.capability < PRECISIONS[precision]:
            raise Skipped(f"this card has no {precision} of its own to time")
        request = "".join(f"{shape} {memory} {seconds}\n" for seconds in (0, 0.3, 1))
        found = self.run(worker, BENCHMARK_SECONDS, request)
        seconds, peak = (float(word) for word in found.detail.split())
        verdicts = "\n".join(line for line in found.log.splitlines() if line.startswith("cuda:"))
        return Finding(f"{1000 * seconds:.2f} ms, {peak / 2**20:.0f} MiB", verdicts, [seconds, peak])


def list_stages(machine: Machine, shapes: dict[str, str], is_quick: bool) -> Iterator[Stage]:
    """First what a user gets by default, then what would explain a fault in that, and then the rest."""
    first, *others = shapes
    usual, *unusual = PRECISIONS

    def check(part: str, cases: int, path: str) -> Stage:
        return Stage(f"check {part}, {path}", partial(machine.check, part, cases, path))

    def sanitize(tool: str, path: str) -> Stage:
        return Stage(f"{tool}, {path}", partial(machine.sanitize, tool, path))

    def ours(name: str, precision: str, path: str, memory: str = "store") -> Stage:
        work = partial(machine.time_ours, shapes[name], precision, path, memory)
        return Stage(f"time {name}, {precision}: {path} {memory}", work, shows_log=path == "auto")

    def rival(name: str, precision: str, mode: str) -> Stage:
        work = partial(machine.time_rival, shapes[name], precision, mode)
        return Stage(f"time {name}, {precision}: PyTorch {mode}", work, is_optional=mode != "eager")

    # Each case of the fused kernels is compiled, which takes seconds.
    yield from (check("tf32", 4, "auto"), ours(first, usual, "auto"), rival(first, usual, "eager"))
    yield from (check("training", 0, "auto"), check("memory", 0, "auto"), check("spilling", SPILLING_WIDTH, "auto"))
    yield from (check(part, 4, "fused") for part in ("float32", "bfloat16", "float16"))
    yield from (check("float32", 4, "cudnn"), sanitize("memcheck", "fused"))
    yield from (ours(first, usual, path) for path in ("fused", "cudnn"))
    if is_quick:
        return

    for name in others:
        yield from (ours(name, usual, "auto"), rival(name, usual, "eager"))
    yield from (check("tf32", 12, "fused"), sanitize("racecheck", "fused"), sanitize("memcheck", "cudnn"))
    yield from (check(part, 30, "cudnn") for part in ("tf32", "float64", "float16", "bfloat16"))
    yield from (check("training", 0, path) for path in ("fused", "cudnn"))
    yield from (ours(name, usual, path) for name, path in product(others, ("fused", "cudnn")))
    yield from (ours(name, usual, "auto", "recompute") for name in shapes)
    yield from (rival(name, usual, mode) for mode, name in product(("graphs", "compile"), shapes))
    for precision, name in product(unusual, shapes):
        yield from (ours(name, precision, "auto"), rival(name, precision, "eager"))


def summarise(figures: dict[str, list[float]]) -> Iterator[str]:
    """A line for each of our times whose rival has been timed too. `figures` are by stage."""
    timed = {name: found for name, found in figures.items() if found}
    for name, (seconds, peak) in timed.items():
        case = name.partition(":")[0]
        eager = timed.get(f"{case}: PyTorch eager")
        if "PyTorch" in name or eager is None:
            continue
        rivals = [found[0] for other, found in timed.items() if other.startswith(f"{case}: PyTorch")]
        yield (
            f"{name:44}{eager[0] / seconds:.2f}x eager's speed (target {TARGET_OVER_EAGER}), "
            f"{min(rivals) / seconds:.2f}x the best of {len(rivals)} (target {TARGET_OVER_BEST}), "
            f"{peak / eager[1]:.2f} of eager's peak"
        )
