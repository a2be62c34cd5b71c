"""Builds the core, checks it on a GPU, and benchmarks it against PyTorch.

Needs CMake, PyTorch and CUDA's headers, and neither R nor a network:  python3 tools/dev/gpu_check.py

It goes on after a stage that fails, ends with one table, and writes the same to a JSON file.
"""

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch.utils import cpp_extension

ROOT = Path(__file__).resolve().parents[2]
SHAPES = {
    "tutorial": "100 5 1 24x24 64,1 3",
    "video": "4 10 16 16x16 128,128,128,128 5",
    "long": "4 100 4 32x32 32,32 3",
    "small": "4 12 1 16x16 16 3",
}
BUILD_SECONDS = 1800
CHECK_SECONDS = 600
BENCHMARK_SECONDS = 120  # for each contender on each shape, compiling included
# A training step should be this many times as fast as PyTorch eager, and as the best of PyTorch.
TARGET_OVER_EAGER = 3
TARGET_OVER_BEST = 1.5
# What compute-sanitizer says of a card, or of a container, that it cannot attach to.
SANITIZER_REFUSALS = ("not supported", "Failed to initialize", "terminated before first instrumented API call")


class Skipped(Exception):
    """The stage cannot run here, which says nothing about torchmem."""


@dataclasses.dataclass
class Result:
    stage: str
    outcome: str
    detail: str
    seconds: float


def attempt(stage: str, work: Callable[[], str], optional: bool = False) -> Result:
    """Runs one stage. The failure of an optional one, such as a rival's, counts as a skip."""
    print("==>", stage, flush=True)
    started = time.monotonic()
    try:
        outcome, detail = "ok", work()
    except Skipped as reason:
        outcome, detail = "skipped", str(reason)
    except (OSError, ValueError, RuntimeError, subprocess.SubprocessError) as error:
        outcome, detail = "skipped" if optional else "FAILED", str(error)
    return Result(stage, outcome, detail, round(time.monotonic() - started, 1))


def run(command: Sequence[object], seconds: float, request: str = "") -> str:
    """Returns all that the command printed. An error holds that too, with its last line first."""
    done = subprocess.run(
        [str(word) for word in command], input=request, text=True, errors="replace",
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=seconds, check=False,
    )
    output = done.stdout.strip()
    if done.returncode != 0:
        print(output[-4000:], flush=True)
        raise RuntimeError(f"exit {done.returncode}: {last_line(output)}\n{output[-20000:]}")
    return output


def last_line(text: str) -> str:
    return text.rpartition("\n")[2]


def build(folder: Path, device: str, libtorch: Path) -> str:
    options = [f"-DLIBTORCH_HOME={libtorch}", "-DTORCHMEM_TESTS=OFF"]
    if not torch.compiled_with_cxx11_abi():
        options.append("-DCMAKE_CXX_FLAGS=-D_GLIBCXX_USE_CXX11_ABI=0")
    card = "the CPU"
    if device == "cuda":
        if not torch.cuda.is_available():
            raise RuntimeError("PyTorch sees no GPU")
        major, minor = torch.cuda.get_device_capability()
        options += ["-DTORCHMEM_CUDA=ON"]
        if cpp_extension.CUDA_HOME:
            options.append(f"-DCMAKE_PREFIX_PATH={cpp_extension.CUDA_HOME}")
        card = f"{torch.cuda.get_device_name()} (sm_{major}{minor})"
    run(["cmake", "-S", ROOT, "-B", folder, *options], BUILD_SECONDS)
    targets = ["--target", "torchmem_check", "torchmem_bench"]
    run(["cmake", "--build", folder, "--parallel", len(os.sched_getaffinity(0)), *targets], BUILD_SECONDS)
    return f"for {card}, with PyTorch {torch.__version__}"


def offer_nvrtc() -> None:
    """Puts the NVRTC that came with PyTorch, or with the toolkit, on the programs' search path."""
    packages = Path(torch.__file__).parents[1]
    found = [*packages.glob("nvidia/*/lib/libnvrtc.so*"), *Path(sys.prefix).glob("lib/libnvrtc.so*")]
    if cpp_extension.CUDA_HOME:
        found += Path(cpp_extension.CUDA_HOME).glob("lib64/libnvrtc.so*")
    folders = [os.environ.get("LD_LIBRARY_PATH"), *(str(file.parent) for file in found[:1])]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))


def precisions(device: str) -> list[str]:
    """Float32, and those that the card's tensor cores take."""
    capability = torch.cuda.get_device_capability() if device == "cuda" and torch.cuda.is_available() else (0, 0)
    if capability >= (8, 0):
        return ["float32", "tf32", "bfloat16"]
    return ["float32", "float16"] if capability >= (7, 0) else ["float32"]


def program(folder: Path, name: str) -> Path:
    if not (folder / name).exists():
        raise Skipped(f"{name} was not built")
    return folder / name


def check(folder: Path, device: str, part: str, cases: int, path: str) -> str:
    return last_line(run([program(folder, "torchmem_check"), device, cases, part, path], CHECK_SECONDS))


def sanitize(folder: Path, tool: str, path: str) -> str:
    sanitizer = shutil.which("compute-sanitizer")
    if sanitizer is None:
        raise Skipped("compute-sanitizer is not on the PATH")
    options = ["--error-exitcode=1", "--report-api-errors=no", "--kernel-name=kns=torchmem_", f"--tool={tool}"]
    command = [program(folder, "torchmem_check"), "cuda", 2, "all", path]
    try:
        return last_line(run([sanitizer, *options, *command], CHECK_SECONDS))
    except RuntimeError as error:
        if any(refusal in str(error) for refusal in SANITIZER_REFUSALS):
            raise Skipped(f"compute-sanitizer refuses this device\n{error}") from error
        raise


class Benchmark:
    """The contenders on one shape, at one precision. See inst/bench/protocol.R."""

    def __init__(self, folder: Path, device: str, shape: str, precision: str, seconds: float) -> None:
        self.folder, self.device, self.shape, self.precision, self.seconds = folder, device, shape, precision, seconds
        self.rivals: dict[str, float] = {}

    def rival(self, mode: str) -> str:
        worker = ROOT / "inst" / "bench" / "worker.py"
        figures = self.measure([sys.executable, worker, mode, self.device, self.precision], "store")
        self.rivals[mode] = figures[0]
        return self.describe(figures)

    def ours(self, path: str, memory: str) -> str:
        command = [program(self.folder, "torchmem_bench"), self.device, "auto", "auto", path, self.precision]
        figures = self.measure(command, memory)
        if self.device == "cpu" or "eager" not in self.rivals:
            return self.describe(figures)
        over_best = min(self.rivals.values()) / figures[0]
        meets = self.rivals["eager"] / figures[0] >= TARGET_OVER_EAGER and over_best >= TARGET_OVER_BEST
        return f"{self.describe(figures)}, {over_best:.2f}x PyTorch's best, {'meets' if meets else 'misses'} the targets"

    def measure(self, command: Sequence[object], memory: str) -> list[float]:
        """Seconds for a step, after warming up, and on a GPU the peak of allocated bytes."""
        request = "".join(f"{self.shape} {memory} {seconds}\n" for seconds in (0, self.seconds, self.seconds))
        return [float(word) for word in last_line(run(command, BENCHMARK_SECONDS, request)).split()]

    def describe(self, figures: list[float]) -> str:
        parts = [f"{1000 * figures[0]:.2f} ms"]
        if "eager" in self.rivals:
            parts.append(f"{self.rivals['eager'] / figures[0]:.2f}x eager's speed")
        if len(figures) > 1:
            parts.append(f"{figures[1] / 2**20:.0f} MiB")
        return ", ".join(parts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--quick", action="store_true", help="a few cases, and one shape")
    parser.add_argument("--libtorch", type=Path, default=Path(torch.__file__).parent)
    parser.add_argument("--results", type=Path, default=ROOT / ".build" / "gpu-check.json")
    args = parser.parse_args()
    folder = ROOT / ".build" / f"check-{args.device}"
    args.results.parent.mkdir(parents=True, exist_ok=True)
    results: list[Result] = []

    def stage(name: str, work: Callable[[], str], optional: bool = False) -> None:
        results.append(attempt(name, work, optional))
        # After each stage, so that a run which is cut short leaves what it has.
        args.results.write_text(json.dumps([dataclasses.asdict(result) for result in results], indent=2))

    for stale in ("torchmem_check", "torchmem_bench"):
        (folder / stale).unlink(missing_ok=True)
    stage("build", partial(build, folder, args.device, args.libtorch))
    on_gpu = args.device == "cuda"
    if on_gpu:
        offer_nvrtc()
    paths = ["fused", "cudnn"] if on_gpu else ["auto"]
    for path in paths:
        # Each case of the fused kernels is compiled, which takes seconds.
        cases = 4 if args.quick else 12 if path == "fused" else 30
        for part in ("float32", *["tf32"] * on_gpu, "float64", "float16", "bfloat16", "training"):
            stage(f"{part}, {path}", partial(check, folder, args.device, part, cases, path))
    stage("memory", partial(check, folder, args.device, "memory", 0, "auto"))
    if on_gpu:
        for tool, path in (("memcheck", "cudnn"), ("memcheck", "fused"), ("racecheck", "fused")):
            stage(f"{tool}, {path}", partial(sanitize, folder, tool, path))
    rivals = ["eager"] if args.quick else ["eager", "compile", *["graphs"] * on_gpu]
    for name, precision in product(["small"] if args.quick else SHAPES, precisions(args.device)):
        benchmark = Benchmark(folder, args.device, SHAPES[name], precision, 0.2 if args.quick else 1)
        for mode in rivals:
            stage(f"{name}, {precision}: PyTorch {mode}", partial(benchmark.rival, mode), optional=mode != "eager")
        for path, memory in product(paths, ("store", "recompute")):
            stage(f"{name}, {precision}: {path} {memory}", partial(benchmark.ours, path, memory))

    print()
    for result in results:
        print(f"{result.stage:36} {result.outcome:8} {result.detail.partition(chr(10))[0][:120]}")
    print("The whole of it is in", args.results)
    return int(any(result.outcome == "FAILED" for result in results))


if __name__ == "__main__":
    sys.exit(main())
