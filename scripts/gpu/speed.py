"""The phases that time things, one at a time. They print each goal as met or missed, and fail only for an error."""

import os
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import modules
from machine import (
    CASE_ERRORS,
    HERE,
    LIBRARY_ONLY,
    Failed,
    Machine,
    NotRun,
    Packed,
    Tally,
    case_file,
    save_random_arguments,
)
from values import worst_error

VARIANTS = {
    "default": [],
    "tuned": ["--xla_gpu_autotune_level=4", "--xla_gpu_cublas_fallback=false"],
    "cuBLASLt": [LIBRARY_ONLY],
}
UNITS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
GEMM_GOAL, MEMORY_GOAL, WORKLOAD_GOAL = 0.85, 0.85, 1.2
# Two roundings of bf16, in the relative L2 norm.
GEMM_TOLERANCE = 2**-7
# So many workloads are compiled side by side, and share the start of one JAX process.
BATCH = 8


@contextmanager
def counted(tally: Tally, name: str) -> Iterator[None]:
    try:
        yield
        tally.passed += 1
    except NotRun:
        tally.not_run += 1
    except CASE_ERRORS as failure:
        tally.fail(name, failure)


def report_goal(what: str, ratio: float, goal: float) -> None:
    print(f"GOAL {'met' if ratio >= goal else 'MISSED'}: {what}: {ratio:.2f}, for a goal of {goal}", flush=True)


def prepare(machine: Machine, module: Path, spec: Packed, variants: list[str], work: Path) -> None:
    """Leaves an artifact for each variant in work, and inputs."""
    for variant in variants:
        warnings = machine.compile(module, work / variant, f"--arch={machine.arch}", *VARIANTS[variant])
        if " is wrong: " in warnings:
            raise Failed(" ".join(warnings.split())[:400])
    save_random_arguments(spec, work / variants[0], work / "in.npz")


def seconds_of(machine: Machine, variant: str, work: Path) -> float:
    """It leaves the results in work."""
    report = machine.run(work / variant, "--input", work / "in.npz", "--output", work / f"{variant}.npz", "--bench")
    median = re.search(r"median ([\d.]+)(\S+)", report)
    if not median:
        raise Failed(f"run --bench gave no time: {report[:200]}")
    return float(median[1]) * UNITS[median[2]]


def time_module(machine: Machine, text: str, variants: list[str]) -> dict[str, float]:
    """Each variant must agree with the last."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "m.hlo").write_text(text)
        prepare(machine, work / "m.hlo", {}, variants, work)
        seconds = {variant: seconds_of(machine, variant, work) for variant in variants}
        for variant in variants[:-1]:
            error = worst_error(work / f"{variant}.npz", work / f"{variants[-1]}.npz")
            if not error <= GEMM_TOLERANCE:
                raise Failed(f"{variant} differs from {variants[-1]} by {error:.2g}")
    return seconds


def time_gemm(machine: Machine, size: int, has_goal: bool) -> None:
    text = modules.product("bf16", "bf16", dict.fromkeys("mnk", size))
    # The tuner needs a GPU.
    names = [name for name in VARIANTS if name != "tuned" or not machine.emulate]
    seconds = time_module(machine, text, names)
    rates = [f"{variant} {2 * size**3 / time / 1e12:.3g}" for variant, time in seconds.items()]
    print(f"bf16 GEMM at {size}, TFLOP/s: {', '.join(rates)}", flush=True)
    if has_goal:
        library = seconds.pop("cuBLASLt")
        best = min(seconds, key=seconds.__getitem__)
        report_goal(f"bf16 GEMM at {size} ({best}) against cuBLASLt", library / seconds[best], GEMM_GOAL)


def memory_bound(side: int) -> dict[str, tuple[str, int]]:
    """Each module, and the bytes that it reads and writes. The first is a plain copy."""
    matrix, size = modules.shape("f32", side, side), 4 * side**2
    x, y, zero = f"x = {matrix} parameter(0)", f"y = {matrix} parameter(1)", "zero = f32[] constant(0)"
    sums = [f"sums = f32[{side}] reduce(x, zero), dimensions={{{dim}}}, to_apply=add" for dim in (0, 1)]
    spread = f"spread = {matrix} broadcast(sums), dimensions={{0}}"
    return {
        "copy": (modules.module(x), 2 * size),
        "square": (modules.module(x, f"z = {matrix} multiply(x, x)"), 2 * size),
        "add": (modules.module(x, y, f"z = {matrix} add(x, y)"), 3 * size),
        "transpose": (modules.module(x, f"z = {matrix} transpose(x), dimensions={{1,0}}"), 2 * size),
        "column_sums": (modules.module(x, zero, sums[0]), size),
        "row_sums": (modules.module(x, zero, sums[1]), size),
        "normalise_rows": (modules.module(x, zero, sums[1], spread, f"z = {matrix} divide(x, spread)"), 2 * size),
    }


def rates(machine: Machine) -> Tally:
    tally, bandwidths = Tally(), {}
    # The matrix has 1 GiB, so that neither a cache nor the time of a launch counts.
    gemms, side = ([128], 128) if machine.is_small else ([4096, 2048, 1024], 16384)

    def time_gemms(sizes: list[int]) -> None:
        for size in (size for size in sizes if machine.is_chosen(f"gemm_{size}")):
            with counted(tally, f"gemm_{size}"):
                time_gemm(machine, size, has_goal=size == gemms[0])

    time_gemms(gemms[:1])
    kernels = memory_bound(side)
    chosen = [name for name in kernels if machine.is_chosen(name)]
    for name in dict.fromkeys(["copy", *chosen] if chosen else []):
        with counted(tally, name):
            text, moved = kernels[name]
            bandwidths[name] = moved / time_module(machine, text, ["default"])["default"]
            print(f"{name}: {bandwidths[name] / 1e12:.3g} TB/s", flush=True)
    if (copy := bandwidths.pop("copy", None)) and bandwidths:
        slowest = min(bandwidths, key=bandwidths.__getitem__)
        report_goal(
            f"the slowest memory-bound kernel ({slowest}) against a copy", bandwidths[slowest] / copy, MEMORY_GOAL
        )
    time_gemms(gemms[1:])
    return tally


def time_jax(machine: Machine, batch: list[Packed], root: Path) -> None:
    """Leaves jax.npz and jax.txt in the folder of each workload that it can run."""
    arguments = [path for case in batch for path in (case_file(case), root / case["name"])]
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_CPP_MIN_LOG_LEVEL": "2"}
    command = [sys.executable, HERE / "time_jax.py", "cpu" if machine.emulate else "cuda", *arguments]
    machine.execute(*map(str, command), environment=environment, cases=len(batch))


def time_batch(machine: Machine, batch: list[Packed], root: Path, tally: Tally) -> list[float]:
    """For each workload that both ran, JAX's time over ours."""
    ratios, jax_fault = [], None
    with ThreadPoolExecutor(machine.threads) as pool:
        prepared = [
            pool.submit(prepare, machine, case_file(case), case, ["default"], root / case["name"]) for case in batch
        ]
    try:
        time_jax(machine, [case for case, ready in zip(batch, prepared) if not ready.exception()], root)
    except (NotRun, *CASE_ERRORS) as fault:
        jax_fault = fault
    for case, ready in zip(batch, prepared):
        with counted(tally, case["name"]):
            ready.result()
            folder = root / case["name"]
            if not (folder / "jax.txt").exists():
                # That is no fault of ours: a JAX may lack an opcode, and has LAPACK's calls only on the CPU.
                print(f"| {case['name']} | not run: {jax_fault!r:.200} |", flush=True)
                raise NotRun
            peer, seconds = float((folder / "jax.txt").read_text()), seconds_of(machine, "default", folder)
            # Only shown. Through a whole model, two orders of rounding to TF32 may drift apart by any amount.
            error = worst_error(folder / "default.npz", folder / "jax.npz")
            cells = f"{peer * 1e6:.1f} | {seconds * 1e6:.1f} | {peer / seconds:.2f} | {error:.1g}"
            print(f"| {case['name']} | {cells} |", flush=True)
            ratios.append(peer / seconds)
    return ratios


def workloads(machine: Machine) -> Tally:
    tally, ratios = Tally(), []
    cases = [case for case in machine.packed_cases() if case.get("workload")]
    if not cases:
        print("No workload is packed or chosen.")
        return Tally(not_run=1)
    print("| Workload | JAX, µs | Ours, µs | JAX / ours | Error |\n|---|--:|--:|--:|--:|")
    for start in range(0, len(cases), BATCH):
        with tempfile.TemporaryDirectory() as root:
            ratios += time_batch(machine, cases[start : start + BATCH], Path(root), tally)
    print()
    if ratios:
        what = f"the geometric mean of JAX / ours over {len(ratios)} of {len(cases)} workloads"
        report_goal(what, statistics.geometric_mean(ratios), WORKLOAD_GOAL)
    return tally
