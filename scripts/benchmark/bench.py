"""Times xla-aot beside XLA:CPU on the same modules and inputs, in one run, and checks the results.

Usage, after `cargo build --release`: scripts/bench [NAME...]
A name is that of a workload, a group or a suite. The suite `tuned` has the groups models, loops and kernels. The suite
`breadth` has programs of many kinds, in the groups linalg, products, vision, indexing, maths, signals, simulations and
networks. A Markdown table goes to standard output, and failures to standard error.

The object is linked with `cc -shared` and called through its C entry point, so the figure is what
a user's program gets. Both sides use every core, take turns, and take weights as parameters.
XLA's per-call Python overhead is subtracted (up to half its time). Compile time is XLA's parse and compile inside a warm
process against the whole `xla-aot compile` process. Every ratio is XLA / ours: above 1 is a win.

Two more suites have other peers, and options of their own. `scripts/bench engines` compares with ONNX Runtime and
OpenVINO, and `scripts/bench llm` with llama.cpp. The first run of either builds the peers, in about ten minutes.
"""

import argparse
import ctypes
import json
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arrays
import jax
import numpy as np
from xla_peer import Program

jax.config.update("jax_cpu_enable_async_dispatch", False)
ROOT = Path(__file__).resolve().parents[2]
RELEASE = str(ROOT / "target/release/xla-aot")
BREADTH = Path(__file__).with_name("breadth")
ROUNDS, ROUND_SECONDS = 3, 0.2
TRIVIAL = "HloModule m\nENTRY e { p = f32[] parameter(0)\n ROOT n = f32[] negate(p) }"

Step = Callable[[], object]


def aligned(dims: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = int(np.prod(dims)) * dtype.itemsize
    raw = np.full(size + 64, 0xFF, np.uint8)  # NaN, so that an unwritten element shows
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(dims)


class Compiled:
    """The object that an `xla-aot compile` command makes, linked and loaded. `options` are those of subprocess.run."""

    def __init__(self, command: list[str], out: Path, **options: Any) -> None:
        start = time.perf_counter()
        subprocess.run([*command, "--target=cpu", "--name=model", "-o", str(out)], check=True, **options)
        self.seconds = time.perf_counter() - start
        self.file_bytes = {file.name: file.stat().st_size for file in out.iterdir()}
        self.manifest = json.loads((out / "manifest.json").read_text())
        subprocess.run(["cc", "-shared", "-o", out / "bench.so", out / "model.o", "-lm", "-lpthread"], check=True)
        self.library = ctypes.CDLL(str(out / "bench.so"))
        self.library.model_scratch_bytes.restype = ctypes.c_size_t
        self.scratch = aligned((self.library.model_scratch_bytes(None),), np.dtype(np.uint8))

    def step(self, args: list[np.ndarray], results: list[np.ndarray], sizes: tuple[int, ...] = ()) -> Step:
        """A call on these arrays, which must outlive it. `sizes` are those of the dimensions that have ranges."""
        tables = [(ctypes.c_void_p * len(b))(*(a.ctypes.data for a in b)) for b in (args, results)]
        given = [(ctypes.c_int64 * len(sizes))(*sizes)] if sizes else []
        call = (*given, *tables, ctypes.c_void_p(self.scratch.ctypes.data), None)

        def step() -> None:
            if status := self.library.model_run(*call):
                raise RuntimeError(f"model_run returned {status}")

        return step


class Ours:
    """A call of an object on aligned copies of `inputs`, with results of the shapes and types of `like`."""

    def __init__(self, compiled: Compiled, inputs: list, like: list) -> None:
        self.compiled = compiled
        self.aliases = [result["alias"] for result in compiled.manifest["results"]]
        self.args = [aligned(a.shape, a.dtype) for a in inputs]
        for buffer, value in zip(self.args, inputs):
            buffer[...] = value
        self.results = [
            aligned(a.shape, a.dtype) if alias is None else self.args[alias]
            for a, alias in zip(like, self.aliases, strict=True)
        ]
        self.step = compiled.step(self.args, self.results)


def xla_step(program: Program, text: str, inputs: list) -> Step:
    """Donated parameters are refilled from the results that alias them, as in a real loop."""
    header = text[: text.index("\n", text.index("HloModule"))]
    aliases = [(int(r or 0), int(p)) for r, p in re.findall(r"\{(\d*)\}: \((\d+), \{\}", header)]
    args = [jax.numpy.array(a) for a in inputs]

    def step() -> None:
        results = program.executable.execute(args)
        results[0].block_until_ready()
        for result, parameter in aliases:
            args[parameter] = results[result]

    return step


def medians(steps: list[Step], pause: float = 0.03) -> list[float]:
    samples: list[list[float]] = [[] for _ in steps]
    for _ in range(ROUNDS):
        for step, times in zip(steps, samples):
            time.sleep(pause)  # lets the other side's workers park
            step()
            deadline, first = time.perf_counter() + ROUND_SECONDS, len(times)
            while len(times) < first + 2 or time.perf_counter() < deadline:
                start = time.perf_counter()
                step()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def error(got: np.ndarray, want: np.ndarray) -> float:
    """Relative L2 error of floats; for integers, the share of elements that differ."""
    if arrays.is_exact(want.dtype):
        return float(np.mean(got != want)) if want.size else 0.0
    got, want = arrays.widen(got), arrays.widen(want)
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    return float(np.linalg.norm((got - want)[~same]) / np.maximum(np.linalg.norm(want[np.isfinite(want)]), 1e-30))


def workload_inputs(program: Program, spec: dict) -> list[np.ndarray]:
    """`scale` enlarges the parameters of the given dimensions, so that the results depend on them."""
    inputs = program.random_inputs(spec.get("int_bound", 4))
    factors = [spec.get("scale", {}).get(",".join(map(str, a.shape))) for a in inputs]
    return [(a * f).astype(a.dtype) if f else a for a, f in zip(inputs, factors)]


def update_missed(got: np.ndarray, want: np.ndarray, before: np.ndarray) -> bool:
    """A small update to a donated buffer would hide inside the tolerance on the whole buffer."""
    got, want, before = map(arrays.widen, (got, want, before))
    return bool(np.linalg.norm(got - want) > 0.3 * np.linalg.norm(want - before) + 2e-7 * np.linalg.norm(want))


def measure(module: Path, spec: dict, binary: str | None, overhead: float) -> dict:
    text = module.read_text()
    program = Program(text)
    inputs = workload_inputs(program, spec)
    want = program.run(inputs)
    row = {"group": spec["group"], "xla_compile": program.parse_seconds + program.compile_seconds,
           "xla_scratch": program.executable.get_compiled_memory_stats().temp_size_in_bytes}  # fmt: skip
    steps = [xla_step(program, text, inputs)]
    if binary:
        with tempfile.TemporaryDirectory() as out:
            try:
                compiled = Compiled([binary, "compile", str(module)], Path(out), capture_output=True, timeout=600)
            except subprocess.SubprocessError as failure:
                return row | {
                    "failed": (getattr(failure, "stderr", None) or b"").decode()[:200].strip() or str(failure)
                }
        ours = Ours(compiled, inputs, want)
        ours.step()
        worst = np.max([error(g, w) for g, w in zip(ours.results, want)])
        if not worst <= spec.get("tolerance", 5e-2 if "bf16[" in text else 1e-3):
            return row | {"failed": f"wrong result: relative error {worst:.2g}"}
        if any(a is not None and update_missed(g, w, inputs[a]) for g, w, a in zip(ours.results, want, ours.aliases)):
            return row | {"failed": "wrong result: a donated buffer is not updated as it should be"}
        row |= {"compile": compiled.seconds, "scratch": compiled.scratch.size}
        steps.append(ours.step)
    times = medians(steps)
    return row | {"xla_run": max(times[0] - overhead, times[0] / 2)} | ({"run": times[1]} if binary else {})


def generated_workloads() -> Path:
    """Writes the project's workloads, unless they are newer than the script that does. The index is written last."""
    exporter, folder = Path(__file__).with_name("export_workloads.py"), ROOT / "target" / "workloads"
    index = folder / "workloads.json"
    if not index.exists() or index.stat().st_mtime < exporter.stat().st_mtime:
        print(f"writing the workloads to {folder}", file=sys.stderr)
        subprocess.run([sys.executable, exporter, folder], check=True)
    return folder


def machine(peers: str = f"XLA:CPU from JAX {jax.__version__}") -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{name[1] if name else platform.machine()}, {cores} CPUs; {peers}."


COLUMNS = ["Run (ms)", "XLA (ms)", "Ratio", "GFLOP/s", "Compile (s)", "XLA (s)", "Ratio", "Scratch (MB)", "XLA (MB)"]


def table_row(name: str, row: dict, flops: int | None) -> str:
    def pair(key: str, unit: float, digits: int) -> list[str]:
        return [f"{row[side] / unit:.{digits}f}" if side in row else "" for side in (key, f"xla_{key}")]

    def ratio(key: str) -> str:
        return f"{row[f'xla_{key}'] / row[key]:.2f}" if key in row else ""

    if "failed" in row:
        cells = ["failed"] + [""] * (len(COLUMNS) - 1)
    else:
        rate = f"{flops / row['run'] / 1e9:.0f}" if flops and "run" in row else ""
        cells = [*pair("run", 1e-3, 3), ratio("run"), rate, *pair("compile", 1, 2), ratio("compile")]
        cells += pair("scratch", 1e6, 1)
    return f"| {' | '.join([name, row['group'], *cells])} |"


def ratios(key: str, rows: list[dict]) -> list[float]:
    return [row[f"xla_{key}"] / row[key] for row in rows]


def print_summary(rows: list[dict]) -> None:
    print("\n| Group | Workloads | Run ratio | Worst | Compile ratio |\n|---|--:|--:|--:|--:|")
    groups = {
        row[key]: [other for other in rows if other[key] == row[key]] for key in ("group", "suite") for row in rows
    }
    for group, some in groups.items():
        run, compiling = (statistics.geometric_mean(ratios(key, some)) for key in ("run", "compile"))
        print(f"| {group} | {len(some)} | {run:.2f} | {min(ratios('run', some)):.2f} | {compiling:.2f} |")
    print("\nEach ratio is XLA's time over ours, and a group's is the geometric mean.")


def main() -> int:
    parser = argparse.ArgumentParser(
        "scripts/bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("only", nargs="*", help="names of workloads, groups or suites (default: all)")
    parser.add_argument("--dir", type=Path, help="other workloads: a folder with workloads.json and each NAME.hlo")
    parser.add_argument("--bin", default=RELEASE, help="the xla-aot to time")
    parser.add_argument("--xla-only", action="store_true")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    for name in ("run", "worst", "compile"):
        parser.add_argument(f"--min-{name}", type=float, default=0, help=f"exit 1 if the {name} ratio is lower")
    parser.add_argument(
        "--max-extra-scratch",
        type=float,
        default=np.inf,
        metavar="MB",
        help="exit 1 if any workload needs more than XLA plus this",
    )
    args = parser.parse_args()
    if not args.xla_only and not shutil.which(args.bin):
        parser.error(f"there is no {args.bin}; run `cargo build --release`")
    suites = {"all": args.dir} if args.dir else {"tuned": generated_workloads(), "breadth": BREADTH}
    specs = {
        name: spec | {"suite": suite}
        for suite, folder in suites.items()
        for name, spec in json.loads((folder / "workloads.json").read_text()).items()
    }
    if unknown := set(args.only) - set(specs) - set(suites) - {spec["group"] for spec in specs.values()}:
        parser.error(f"no workload, group or suite is called {', '.join(sorted(unknown))}")

    trivial = Program(TRIVIAL)
    overhead = medians([xla_step(trivial, TRIVIAL, trivial.random_inputs())])[0]
    print(f"{machine()}\n\n| Workload | Group | {' | '.join(COLUMNS)} |\n|---|---|{'--:|' * len(COLUMNS)}")
    rows = {}
    for name, spec in specs.items():
        if not args.only or {name, spec["group"], spec["suite"]} & set(args.only):
            row = measure(suites[spec["suite"]] / f"{name}.hlo", spec, None if args.xla_only else args.bin, overhead)
            rows[name] = row | {"suite": spec["suite"]}
            print(table_row(name, row, spec.get("flops")), flush=True)
            if "failed" in row:
                print(f"{name}: {row['failed']}", file=sys.stderr)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    if args.xla_only:
        return 0

    good = [row for row in rows.values() if "failed" not in row]
    if not good:
        return 1
    print_summary(good)
    met = (
        statistics.geometric_mean(ratios("run", good)) >= args.min_run
        and min(ratios("run", good)) >= args.min_worst
        and statistics.geometric_mean(ratios("compile", good)) >= args.min_compile
        and max(row["scratch"] - row["xla_scratch"] for row in good) / 1e6 <= args.max_extra_scratch
    )
    return int(len(good) < len(rows) or not met)


if __name__ == "__main__":
    sys.exit(main())
