#!/usr/bin/env python3
"""Checks the xla-aot that scripts/gpu-check packed beside this file on a GPU, and prints a verdict.

Each phase ends within 8 minutes. By default all run, the most telling first:

  kernels      Products of every type and layout, convolutions, attention and its gradient, and launches that overlap,
               against NumPy. Products must be right in every bit, in TF32 too.
  hopper       The same for the kernels with wgmma and TMA, on sm_90a.
  object       C programs that were linked with --emit=obj, on a stream of their own and in a graph.
  rates        A bf16 GEMM against cuBLASLt, and memory-bound kernels against a copy. Needs cuBLAS.
  conformance  The packed suites at full precision, and each case with a dot also through cuBLASLt. Needs cuBLAS.
  workloads    Times the packed workloads against JAX. Needs JAX for CUDA.
  sanitizer    The small cases of the first two under memcheck, racecheck and synccheck. Needs compute-sanitizer.

It uses this machine's ptxas, libdevice and cuBLAS: from PATH, CUDA_HOME, /usr/local/cuda or pip. A goal for speed is
printed as met or MISSED, and does not change the verdict.

Exit status: 0 PASS; 1 FAIL; 2 INCOMPLETE, when nothing failed but something was not run.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from conformance import conformance
from kernels import hopper, kernels, linked_object, sanitizer
from machine import HERE, Failed, Machine
from speed import rates, workloads

FAILURES_REPEATED = 20
PHASES = {
    "kernels": kernels,
    "hopper": hopper,
    "object": linked_object,
    "rates": rates,
    "conformance": conformance,
    "workloads": workloads,
    "sanitizer": sanitizer,
}
EMULATED_PHASES = ["kernels", "hopper", "conformance"]


def gpu_architecture() -> str:
    query = ["nvidia-smi", "--query-gpu=compute_cap,name,driver_version", "--format=csv,noheader"]
    try:
        gpu = subprocess.run(query, check=True, capture_output=True, text=True, timeout=20).stdout.splitlines()[0]
    except (OSError, IndexError, subprocess.SubprocessError) as error:
        raise Failed(f"nvidia-smi finds no GPU ({error}); give --arch, or --emulate") from None
    print(f"GPU: {gpu}")
    capability = gpu.split(",")[0].replace(".", "")
    return f"sm_{capability}" + "a" * (int(capability) >= 90)


def run_phases(args: argparse.Namespace) -> tuple[int, str]:
    machine, tallies = Machine(args, args.arch or ("sm_90a" if args.emulate else gpu_architecture())), []
    for name in args.phase or (EMULATED_PHASES if args.emulate else PHASES):
        start = time.monotonic()
        machine.deadline = start + args.seconds
        print(f"\n## {name}\n", flush=True)
        tallies.append(PHASES[name](machine))
        print(f"\n{name} took {time.monotonic() - start:.0f} s", flush=True)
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
    parser.add_argument("--emulate", action="store_true", help="rehearse on the CPU, with --small")
    parser.add_argument("--small", action="store_true", help="leave out the large sizes of the check's own cases")
    parser.add_argument("--bin", type=Path, default=HERE / "bin/xla-aot", help="instead of the packed binary")
    parser.add_argument("--arch", help="default: the GPU's own")
    parser.add_argument("-k", default="", metavar="REGEX", help="only cases whose name matches")
    parser.add_argument("--jobs", type=int, default=min(16, len(os.sched_getaffinity(0))), help="cases at a time")
    parser.add_argument("--seconds", type=float, default=450, help="stop a phase after this long (default: 450)")
    parser.add_argument("--case-seconds", type=float, default=120, help="fail a slower command (default: 120)")
    args, start = parser.parse_args(), time.monotonic()
    try:
        status, summary = run_phases(args)
    except (Failed, OSError, ValueError) as error:
        status, summary = 1, str(error)
    where, verdict = "in the emulator" if args.emulate else "on the GPU", ("PASS", "FAIL", "INCOMPLETE")[status]
    print(f"\nVERDICT: {verdict} {where}, in {time.monotonic() - start:.0f} s: {summary}")
    return status


if __name__ == "__main__":
    sys.exit(main())
