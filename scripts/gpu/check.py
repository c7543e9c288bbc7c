#!/usr/bin/env python3
"""Runs the cases that scripts/gpu-check packed beside this file on a GPU, and prints a verdict.

By default all three phases run:

  conformance  Runs each case at full precision, and each one with a dot also through cuBLASLt.
               Needs cuBLAS, on the loader's path or from pip.
  sanitizer    Runs the cases of testdata/hlo, and products with ragged edges, under memcheck, racecheck and synccheck.
               Needs compute-sanitizer on PATH.
  speed        Times the workloads, bf16 products of up to 4096^3 and memory-bound kernels: untuned, tuned, through
               cuBLASLt and in JAX. Prints TFLOP/s or TB/s for the single kernels, one of which is a plain copy, and the
               geometric mean of the workloads' times against JAX's. Needs JAX for CUDA.

Exit status: 0 PASS; 1 FAIL; 2 INCOMPLETE, when nothing failed but something was not run.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from conformance import conformance, sanitizer
from machine import HERE, Failed, Machine
from speed import speed

FAILURES_REPEATED = 20
# Each with its weight in the time that is left when it starts.
PHASES = {"conformance": (conformance, 3), "sanitizer": (sanitizer, 1), "speed": (speed, 4)}


def gpu_architecture() -> str:
    query = ["nvidia-smi", "--query-gpu=compute_cap,name,driver_version", "--format=csv,noheader"]
    try:
        gpu = subprocess.run(query, check=True, capture_output=True, text=True, timeout=20).stdout.splitlines()[0]
    except (OSError, IndexError, subprocess.SubprocessError) as error:
        raise Failed(f"nvidia-smi finds no GPU ({error}); give --arch, or --emulate") from None
    print(f"GPU: {gpu}")
    capability = gpu.split(",")[0].replace(".", "")
    return f"sm_{capability}" + "a" * (int(capability) >= 90)


def run_phases(args: argparse.Namespace, deadline: float) -> tuple[int, str]:
    machine = Machine(args, args.arch or ("sm_90a" if args.emulate else gpu_architecture()))
    backend = "cuda-emulated" if args.emulate else "cuda"
    cases = json.loads((HERE / "cases.json").read_text())
    cases = [case for case in cases if backend not in case.get("skip", []) and re.search(args.k, case["name"])]
    names = [name for name in PHASES if name in (args.phase or (["conformance"] if args.emulate else PHASES))]
    tallies = []
    for position, name in enumerate(names):
        (phase, weight), now = PHASES[name], time.monotonic()
        machine.deadline = now + (deadline - now) * weight / sum(PHASES[later][1] for later in names[position:])
        print(f"\n## {name}\n", flush=True)
        tallies.append(phase(machine, cases, args.jobs))
    passed, not_run = sum(tally.passed for tally in tallies), sum(tally.not_run for tally in tallies)
    failures = [failure for tally in tallies for failure in tally.failures]
    if not (passed or not_run or failures):
        raise Failed("there is no case to run")
    if failures:
        print("\nThe first failures again:", *failures[:FAILURES_REPEATED], sep="\n")
    return 1 if failures else 2 if not_run else 0, f"{passed} passed, {len(failures)} failed, {not_run} not run"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--phase", action="append", choices=PHASES, help="only this; may be repeated")
    parser.add_argument("--emulate", action="store_true", help="use the CPU; by default only for conformance")
    parser.add_argument("--bin", type=Path, default=HERE / "bin/xla-aot", help="instead of the packed binary")
    parser.add_argument("--arch", help="default: the GPU's own")
    parser.add_argument("-k", default="", metavar="REGEX", help="only cases whose name matches")
    parser.add_argument("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))), help="cases at a time")
    parser.add_argument("--seconds", type=float, default=520, help="stop all work after this long (default: 520)")
    parser.add_argument("--case-seconds", type=float, default=120, help="fail a slower command (default: 120)")
    args, start = parser.parse_args(), time.monotonic()
    try:
        status, summary = run_phases(args, start + args.seconds)
    except (Failed, OSError, ValueError) as error:
        status, summary = 1, str(error)
    where, verdict = "in the emulator" if args.emulate else "on the GPU", ("PASS", "FAIL", "INCOMPLETE")[status]
    print(f"\nVERDICT: {verdict} {where}, in {time.monotonic() - start:.0f} s: {summary}")
    return status


if __name__ == "__main__":
    sys.exit(main())
