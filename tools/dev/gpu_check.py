"""Builds the core, checks it on a GPU, and benchmarks it against PyTorch.

Needs nvcc, CMake and PyTorch, and neither R nor a network:  python3 tools/dev/gpu_check.py
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
SHAPES = {
    "tutorial": "100 5 1 24 24 64,1 3",
    "video": "4 10 16 16 16 128,128,128,128 5",
    "long": "4 100 4 32 32 32,32 3",
    "small": "4 12 1 16 16 16 3",
}
COMPILE_SECONDS = 60  # for torch.compile, on each shape


def run(*command: object) -> None:
    print("+", *command, flush=True)
    subprocess.run([str(word) for word in command], check=True)


def build(device: str, libtorch: Path) -> Path:
    folder = ROOT / ".build" / f"check-{device}"
    options = [f"-DLIBTORCH_HOME={libtorch}", "-DTORCHMEM_TESTS=OFF"]
    if not torch.compiled_with_cxx11_abi():
        options.append("-DCMAKE_CXX_FLAGS=-D_GLIBCXX_USE_CXX11_ABI=0")
    if device == "cuda":
        major, minor = torch.cuda.get_device_capability()
        options += ["-DTORCHMEM_CUDA=ON", f"-DCMAKE_CUDA_ARCHITECTURES={major}{minor}"]
    run("cmake", "-S", ROOT, "-B", folder, *options)
    cores = len(os.sched_getaffinity(0))
    run("cmake", "--build", folder, "--parallel", cores, "--target", "torchmem_check", "torchmem_bench")
    return folder


def measure(command: list[object], request: str, seconds: float) -> tuple[float, float]:
    """Milliseconds for a step, after warming up, and peak MiB on a GPU. See inst/bench/protocol.R."""
    lines = f"{request} 0\n{request} {seconds}\n{request} {seconds}\n"
    try:
        reply = subprocess.run(
            [str(word) for word in command], input=lines, text=True, stdout=subprocess.PIPE,
            check=True, timeout=COMPILE_SECONDS,
        )
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as error:
        if "compile" not in command:
            raise
        print("torch.compile is left out:", error)
        return float("nan"), float("nan")
    time, *peak = reply.stdout.splitlines()[-1].split()
    return 1000 * float(time), float(peak[0]) / 2**20 if peak else float("nan")


def benchmark(folder: Path, device: str, quick: bool) -> None:
    ours: list[object] = [folder / "torchmem_bench", device]
    python: list[object] = [sys.executable, ROOT / "inst" / "bench" / "worker.py"]
    contenders = {
        "PyTorch eager": ([*python, "eager", device], "store"),
        "torchmem store": (ours, "store"),
        "torchmem recompute": (ours, "recompute"),
    }
    if not quick:
        contenders["torch.compile"] = ([*python, "compile", device], "store")
    print("Targets on a GPU: store at 2x eager's speed; recompute in a third of its memory.")
    for name in ["small"] if quick else SHAPES:
        results = {
            label: measure(command, f"{SHAPES[name]} {mode}", 0.2 if quick else 1)
            for label, (command, mode) in contenders.items()
        }
        eager_ms, eager_mib = results["PyTorch eager"]
        for label, (ms, mib) in results.items():
            memory = f"{mib:8.0f} MiB {mib / eager_mib:5.2f}x memory" if device == "cuda" else ""
            print(f"{name:9} {label:19} {ms:9.2f} ms {eager_ms / ms:5.2f}x speed {memory}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--quick", action="store_true", help="a few cases, and one shape")
    parser.add_argument("--libtorch", type=Path, default=Path(torch.__file__).parent)
    args = parser.parse_args()

    folder = build(args.device, args.libtorch)
    run(folder / "torchmem_check", args.device, 4 if args.quick else 30)
    if args.device == "cuda":
        print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
        if sanitizer := shutil.which("compute-sanitizer"):
            run(sanitizer, "--error-exitcode=1", "--report-api-errors=no", "--kernel-name=kns=run_body",
                folder / "torchmem_check", "cuda", 4)
        else:
            print("compute-sanitizer is not on the PATH, so it has NOT been run.")
    benchmark(folder, args.device, args.quick)


if __name__ == "__main__":
    main()
