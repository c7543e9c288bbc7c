"""The phases that run the check's own cases, and compare them with NumPy."""

import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import cases
import numpy as np
from cases import Case
from jobs import Job, run_all
from machine import HERE, Failed, Machine, Tally
from modules import HOPPER, LINKED
from values import DTYPES, load

SANITIZERS = ("memcheck", "racecheck", "synccheck")


def compare(case: Case, results: list[np.ndarray], expected: list[np.ndarray]) -> None:
    for number, pair in enumerate(zip(results, expected, strict=True)):
        if mismatch := case.mismatch(*pair):
            raise Failed(f"result {number}: {mismatch}")


def check(machine: Machine, case: Case, options: list[str], under: tuple[str, ...], work: Path) -> None:
    module, artifact, inputs, output = (work / name for name in ("m.hlo", "m.aot", "in.npz", "out.npz"))
    module.write_text(case.text)
    machine.compile(module, artifact, *options, *case.options)
    if not any(case.instruction in ptx.read_text() for ptx in artifact.glob("*.ptx")):
        raise Failed(f"its kernels have no {case.instruction}, which it is meant to check")
    arguments, expected = case.arrays(np.random.default_rng(0))
    np.savez(inputs, *arguments)
    # The first call launches each kernel, and later ones replay a graph.
    for repeat in [[]] if machine.emulate or under else [[], ["--repeat=6"]]:
        machine.run(artifact, "--input", inputs, "--output", output, *repeat, under=under)
        compare(case, load(output), expected)


def jobs_of(machine: Machine, group: str, all_cases: Iterable[Case], *options: str, tool: str = "") -> list[Job]:
    under = ("compute-sanitizer", "--tool", tool, "--error-exitcode", "9") if tool else ()
    chosen = [case for case in all_cases if machine.is_chosen(case.name)]
    return [Job(group, case.name, partial(check, machine, case, list(options), under)) for case in chosen]


def without_wgmma(machine: Machine) -> str:
    """sm_90a would take wgmma for some of the cases that are there to check mma.sync."""
    return "sm_90" if machine.arch == "sm_90a" else machine.arch


def kernels(machine: Machine) -> Tally:
    own = cases.common_cases(machine.capability >= 80, machine.is_small)
    jobs = jobs_of(machine, without_wgmma(machine), own, f"--arch={without_wgmma(machine)}")
    if machine.capability > 80:
        # GPUs of a later major version load it as PTX.
        jobs += jobs_of(machine, "default --arch", cases.common_cases(True, is_small=True))
    return run_all(machine, jobs)


def hopper(machine: Machine) -> Tally:
    if machine.arch != "sm_90a":
        print(f"These kernels are not for {machine.arch}.")
        return Tally()
    return run_all(machine, jobs_of(machine, "wgmma", cases.hopper_cases(machine.is_small), "--arch=sm_90a", HOPPER))


def sanitizer(machine: Machine) -> Tally:
    if machine.emulate or not shutil.which("compute-sanitizer", path=machine.environment["PATH"]):
        print("This needs a GPU, and compute-sanitizer on PATH.")
        return Tally(not_run=1)
    arch, jobs = f"--arch={without_wgmma(machine)}", []
    for tool in SANITIZERS:
        jobs += jobs_of(machine, tool, cases.common_cases(machine.capability >= 80, is_small=True), arch, tool=tool)
        if machine.arch == "sm_90a":
            own = cases.hopper_cases(is_small=True)
            jobs += jobs_of(machine, f"{tool}, wgmma", own, "--arch=sm_90a", HOPPER, tool=tool)
    return run_all(machine, jobs)


def check_linked(machine: Machine, case: Case, program: Path, work: Path) -> None:
    arguments, (expected,) = case.arrays(np.random.default_rng(0))
    files = [work / name for name in ("x", "w", "y")]
    for argument, file in zip(arguments, files):
        file.write_bytes(argument.tobytes())
    machine.execute(program, *files)
    # There is a result for each of its calls.
    results = np.fromfile(files[-1], DTYPES[case.result]).reshape(2, *expected.shape)
    compare(case, list(results), [expected] * 2)


def linked_object(machine: Machine) -> Tally:
    if machine.emulate:
        print("This needs a driver.")
        return Tally(not_run=1)
    case, names = cases.chain(), [name for name in LINKED if name != "hopper" or machine.arch == "sm_90a"]
    jobs = [Job("linked", name, partial(check_linked, machine, case, HERE / "linked" / name)) for name in names]
    return run_all(machine, [job for job in jobs if machine.is_chosen(job.name)])
