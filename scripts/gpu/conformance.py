"""Runs the packed suites against their expected results."""

import re
from functools import partial
from pathlib import Path

from cases import FULL_PRECISION
from jobs import Job, run_all
from machine import LIBRARY_ONLY, Failed, Machine, Packed, Tally, case_file, save_random_arguments
from values import worst_error

# For a model in TF32 against XLA's results in f32. The phase `kernels` holds single products to every bit.
TF32_LIMITS = {"rtol": 2e-2, "atol": 2e-2}


def conformance(machine: Machine) -> Tally:
    jobs, arch = [], f"--arch={machine.arch}"
    for case in machine.packed_cases():
        variants = [(machine.arch, case, [FULL_PRECISION, arch])]
        if case["suite"] == "testdata":
            variants.append(("default --arch", case, [FULL_PRECISION]))
        if re.search(rb" dot\(", case_file(case).read_bytes()):
            variants.append(("cuBLASLt", case, [FULL_PRECISION, arch, LIBRARY_ONLY]))
            if case["suite"] == "testdata":
                variants.append(("TF32", case | TF32_LIMITS, [arch]))
        for label, spec, options in variants:
            jobs.append(Job(f"{case['suite']} ({label})", case["name"], partial(check, machine, spec, options)))
    return run_all(machine, jobs)


def check(machine: Machine, case: Packed, options: list[str], work: Path) -> None:
    artifact, inputs = work / "cuda", case_file(case, f"{case['name']}.in.npz")
    machine.compile(case_file(case), artifact, *options)
    if not case.get("workload"):
        limits = [f"--{key}={case[key]}" for key in ("rtol", "atol") if key in case]
        given = [f"--input={inputs}"] * inputs.exists()
        machine.run(artifact, *given, *limits, "--expect", case_file(case, f"{case['name']}.out.npz"))
        return
    inputs = work / "in.npz"
    save_random_arguments(case, artifact, inputs)
    machine.run(artifact, "--input", inputs, "--output", work / "cuda.npz")
    on_cpu = ["--target=cpu", f"--input={inputs}", f"--output={work / 'cpu.npz'}"]
    machine.execute(machine.binary, "run", case_file(case), *on_cpu)
    tolerance = case.get("tolerance", 5e-2 if b"bf16[" in case_file(case).read_bytes() else 1e-3)
    if not (error := worst_error(work / "cuda.npz", work / "cpu.npz")) <= tolerance:
        raise Failed(f"it differs from the CPU's result by {error:.2g}, more than {tolerance}")
