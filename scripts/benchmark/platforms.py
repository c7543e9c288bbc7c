"""Times one object for three x86 levels, and WebAssembly, beside the code that is made for this machine.

Usage, after `cargo build --release`: scripts/bench platforms [NAME...]
Markdown tables go to standard output. The exit status is 1 if a result is wrong or a limit is passed.

Bound weights are every float parameter that is not donated, but for an image. The objects for one level and for three
have them, and take turns on every core. WebAssembly runs in headless Chromium, and takes turns with native code on one
thread. Its limit is for minilm_encode as the other benchmarks have it, with the weights as parameters.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import arrays
import numpy as np
from bench import RELEASE, ROOT, Compiled, Ours, error, generated_workloads, machine, medians, workload_inputs
from xla_peer import Program

# Each level, and a flag of /proc/cpuinfo that comes with it.
LEVELS = {"x86-64-v2": "sse4_2", "x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}
MODELS = ["minilm_encode", "gpt2_prefill", "llama_decode_f32", "llama_decode_bf16", "mobilenet_v2"]
# The model, and whether its weights are bound. The first has the limit.
IN_WASM = [("minilm_encode", False), ("minilm_encode", True), ("mobilenet_v2", True)]
MOST_LEVELS_TIME, MOST_LEVELS_SIZE, MOST_WASM_TIME = 1.05, 1.1, 4.0
TURNS = 5
UNITS = {"µs": 1e-6, "ms": 1e-3}


def is_weight(value: np.ndarray) -> bool:
    is_image = value.ndim == 4 and value.shape[-1] == 3
    return not arrays.is_exact(value.dtype) and not is_image


class Model:
    """A workload, with XLA's results for its inputs."""

    def __init__(self, binary: str, module: Path, spec: dict, is_bound: bool, work: Path) -> None:
        program = Program(module.read_text())
        values = workload_inputs(program, spec)
        self.want, self.tolerance = program.run(values), spec.get("tolerance", 1e-3)
        facts = json.loads(subprocess.check_output([binary, "inspect", module, "--json"]))
        donated = {result["alias"] for result in facts["results"]}
        bound = [at for at, value in enumerate(values) if is_bound and is_weight(value) and at not in donated]
        self.inputs = [value for at, value in enumerate(values) if at not in bound]
        self.weight_bytes = sum(values[at].nbytes for at in bound)
        weights = {facts["parameters"][at]["name"]: values[at] for at in bound}
        np.savez(work / "weights.npz", allow_pickle=False, **weights)
        self.binary, self.work = binary, work
        self.compile = [binary, "compile", str(module), *[f"--bind={work / 'weights.npz'}"] * is_bound]

    def check(self, results: list[np.ndarray]) -> None:
        worst = max(error(got.reshape(want.shape), want) for got, want in zip(results, self.want, strict=True))
        if not worst <= self.tolerance:
            sys.exit(f"{self.compile[2]} has a wrong result: relative error {worst:.2g}")

    def native(self, cpu: str) -> Ours:
        ours = Ours(Compiled([*self.compile, f"--cpu={cpu}"], self.work / cpu), self.inputs, self.want)
        ours.step()
        self.check(ours.results)
        return ours

    def on_one_thread(self, cpu: str) -> float:
        command = [self.binary, "run", *self.compile[2:], f"--cpu={cpu}", "--threads=1", "--random-inputs", "--bench"]
        median = subprocess.check_output(command, text=True).split()[1]
        return float(median[:-2]) * UNITS[median[-2:]]

    def make_page(self) -> None:
        wasm = ["--triple=wasm32-wasi", "--cc=clang-22", "--emit=shared-lib", "-o", str(self.work / "wasm")]
        subprocess.run([*self.compile, *wasm], check=True)
        shutil.copy(Path(__file__).with_name("timing.html"), self.work / "index.html")
        shutil.copy(ROOT / "examples/browser/model.js", self.work)
        for index, value in enumerate(self.inputs):
            value.tofile(self.work / f"{index}.bin")

    def in_browser(self) -> float:
        report = json.loads(subprocess.check_output(["node", ROOT / "tests/js/browser.mjs", self.work]))
        self.check([np.array(result, want.dtype) for result, want in zip(report["results"], self.want)])
        return float(report["seconds"])


def time_levels(model: Model, own: str) -> tuple[str, bool]:
    alone, several = model.native(own), model.native(",".join(LEVELS))
    times = medians([alone.step, several.step] * TURNS)
    size = several.compiled.file_bytes["model.o"] / model.weight_bytes
    time = statistics.median(times[1::2]) / statistics.median(times[::2])
    return f"{size:.3f} | {time:.2f}", size <= MOST_LEVELS_SIZE and time <= MOST_LEVELS_TIME


def time_wasm(model: Model) -> tuple[str, bool]:
    model.make_page()
    turns = [(model.in_browser(), *map(model.on_one_thread, ("native", "x86-64-v3"))) for _ in range(TURNS)]
    wasm, native, avx2 = map(statistics.median, zip(*turns))
    return f"{wasm * 1e3:.1f} | {wasm / native:.2f} | {wasm / avx2:.2f}", wasm / native <= MOST_WASM_TIME


def main() -> int:
    parser = argparse.ArgumentParser(
        "scripts/bench platforms", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("only", nargs="*", default=MODELS, help="names of workloads")
    parser.add_argument("--bin", default=RELEASE, help="the xla-aot to time")
    args = parser.parse_args()
    folder, flags = generated_workloads(), Path("/proc/cpuinfo").read_text().split()
    specs = json.loads((folder / "workloads.json").read_text())
    if unknown := set(args.only) - set(specs):
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")
    own, holds = [level for level, flag in LEVELS.items() if flag in flags][-1], True
    print(f"{machine(f'its level is {own}')}\n\n| Model | Size over weights | Time over own level's |\n|---|--:|--:|")
    for name in args.only:
        with tempfile.TemporaryDirectory() as work:
            cells, is_within = time_levels(Model(args.bin, folder / f"{name}.hlo", specs[name], True, Path(work)), own)
        print(f"| {name} | {cells} |", flush=True)
        holds &= is_within
    print("\n| Model | Weights | Chromium, ms | Over native | Over x86-64-v3 |\n|---|---|--:|--:|--:|")
    for name, is_bound in (case for case in IN_WASM if case[0] in args.only):
        with tempfile.TemporaryDirectory() as work:
            cells, is_within = time_wasm(Model(args.bin, folder / f"{name}.hlo", specs[name], is_bound, Path(work)))
        print(f"| {name} | {'bound' if is_bound else 'parameters'} | {cells} |", flush=True)
        holds &= is_within or (name, is_bound) != IN_WASM[0]
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
