"""Runs tools/dev/gpu_check.py on the simulated card. TORCHMEM_CARD_PROGRAMS is the folder of its build."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / "tools" / "dev"
sys.path.insert(0, str(TOOLS))

from gpu_stages import summarise


class GpuCheck(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check(self, *options, **variables):
        command = [sys.executable, "-B", TOOLS / "gpu_check.py", "--folder", self.folder, "--shape", "2 2 1 4x4 2 3"]
        command += ["--programs", os.environ["TORCHMEM_CARD_PROGRAMS"], *options]
        variables = os.environ | {"PATH": f"{self.folder}:{os.environ['PATH']}"} | variables
        return subprocess.run(command, env=variables, text=True, capture_output=True, check=False)

    def outcomes(self, file="results.json"):
        return {name: result["outcome"] for name, result in json.loads((self.folder / file).read_text()).items()}

    def sanitizer(self, script):
        (self.folder / "compute-sanitizer").write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "compute-sanitizer").chmod(0o755)

    def test_the_default_path_comes_first_and_no_name_repeats(self):
        names = self.check("--list").stdout.splitlines()
        self.assertEqual(names[:2], ["check tf32, auto", "time own, tf32: auto store"])
        self.assertEqual(len(names), len(set(names)))

    def test_results_are_printed_and_saved_with_the_verdicts_of_trials(self):
        done = self.check("--stages", "tf32: auto store|memory", "--results", self.folder / "copy.json")
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertRegex(done.stdout, r"auto store +ok .* MiB\n +cuda:0, .* fused .* ms against")
        expected = {"card": "ok", "time own, tf32: auto store": "ok", "check memory, auto": "ok"}
        self.assertEqual(self.outcomes("copy.json"), expected)

    def test_a_failure_stops_nothing_and_only_it_is_resumed(self):
        stages = ("--stages", "tf32: (fused|cudnn)")
        self.assertEqual(self.check(*stages, TORCHMEM_CARD_FAULT="wrong step_forward").returncode, 1)
        self.assertEqual(list(self.outcomes().values()), ["ok", "FAILED", "ok"])
        self.assertIn("cannot resume", self.check(*stages, "--resume", TORCHMEM_CARD_SM="90").stderr)
        done = self.check(*stages, "--resume")
        self.assertEqual(list(self.outcomes().values()), ["ok"] * 3, done.stdout)
        self.assertNotIn("cudnn", done.stdout)

    def test_the_deadline_ends_a_stage_and_leaves_it_for_later(self):
        self.sanitizer("sleep 600")
        done = self.check("--stages", "memcheck", "--deadline", "0.1")
        self.assertEqual(self.outcomes(), {"card": "ok", "memcheck, fused": "unfinished"})
        self.assertIn("0 stages failed, and 2 are left", done.stdout)

    def test_memcheck_runs_without_the_caching_allocator(self):
        self.sanitizer('[ "$PYTORCH_NO_CUDA_MEMORY_CACHING" = 1 ] && shift 4 && exec "$@"')
        done = self.check("--stages", "memcheck, fused")
        self.assertRegex(done.stdout, r"memcheck, fused +ok .* [1-9]\d* layers were fused")

    def test_the_summary_holds_our_times_against_those_of_the_same_case(self):
        figures = {
            "time a, tf32: auto store": [1, 50],
            "time a, tf32: PyTorch eager": [4, 200],
            "time a, tf32: PyTorch graphs": [2, 300],
            "time b, tf32: auto store": [1, 50],
            "card": [],
        }
        (line,) = summarise(figures)
        self.assertRegex(line, r"4.00x eager's.* 2.00x the best of 2 .* 0.25 of eager's peak")
