"""Times jitted calls from Python on the plugin and on JAX's own CPU back end, in one process, and checks the results.

Usage: scripts/bench plugin [NAME...]
The names are those of the group `models`, and `tiny`. Nothing is subtracted, and JAX has its default settings. The
arguments are on the device already, each call waits for its results, and a donated argument is replaced by its result.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Callable
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu,xla_aot"

import bench
import export_workloads
import jax
import numpy as np
from xla_peer import Program

# Importing the other benchmark has changed these.
jax.config.update("jax_cpu_enable_async_dispatch", True)
jax.config.update("jax_enable_x64", False)

PLATFORMS = ["xla_aot", "cpu"]
#: A sample of the tiny function has this many calls, so that reading the clock does not count.
TINY_CALLS = 100


def step_on(platform: str, jitted: Any, args: tuple[Any, ...]) -> Callable[[], Any]:
    """A function that donates returns the new values of those arguments, in their order, among its results."""
    placed = list(jax.device_put(args, jax.devices(platform)[0], may_alias=False))
    donated = [at for at, info in enumerate(jitted.trace(*args).args_info[0]) if jax.tree.leaves(info)[0].donated]
    results = jitted.eval_shape(*args)
    forms = [jax.tree.structure(result) for result in results] if donated else []
    sources: list[int] = []
    for at in donated:
        sources.append(forms.index(jax.tree.structure(args[at]), sources[-1] + 1 if sources else 0))

    def step() -> Any:
        results = jax.block_until_ready(jitted(*placed))
        for at, source in zip(donated, sources):
            placed[at] = results[source]
        return results

    return step


def time_model(name: str, workload: export_workloads.Workload) -> list[float]:
    text = (bench.generated_workloads() / f"{name}.hlo").read_text()
    args = jax.tree.unflatten(jax.tree.structure(workload.args), bench.workload_inputs(Program(text), workload.spec))
    steps = [step_on(platform, workload.jitted, args) for platform in PLATFORMS]
    ours, theirs = ([np.array(it) for it in jax.tree.leaves(step())] for step in steps)
    worst = np.max([bench.error(*pair) for pair in zip(ours, theirs, strict=True)])
    if not worst <= workload.spec.get("tolerance", 1e-3):
        sys.exit(f"{name}: wrong result: relative error {worst:.2g}")
    return bench.medians(list(steps))


def time_tiny() -> list[float]:
    function = jax.jit(lambda x: x * 2 + 1)

    def calls_on(platform: str) -> Callable[[], None]:
        x = jax.device_put(np.array([1, 2, 3, 4], np.float32), jax.devices(platform)[0])
        assert function(x).tolist() == [3, 5, 7, 9] and function(x).device.platform == platform

        def calls() -> None:
            for _ in range(TINY_CALLS):
                function(x).block_until_ready()

        return calls

    return [seconds / TINY_CALLS for seconds in bench.medians([calls_on(platform) for platform in PLATFORMS])]


def main() -> None:
    export_workloads.models()
    known = ["tiny", *export_workloads.WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=known)
    names, ratios = parser.parse_args().names or known, []
    print(bench.machine(), "\n\n| Workload | Plugin (ms) | JAX's CPU (ms) | Ratio |\n|---|--:|--:|--:|")
    for name in names:
        ours, theirs = time_tiny() if name == "tiny" else time_model(name, export_workloads.WORKLOADS[name])
        ratios += [] if name == "tiny" else [theirs / ours]
        print(f"| {name} | {ours * 1e3:.4g} | {theirs * 1e3:.4g} | {theirs / ours:.2f} |", flush=True)
    if ratios:
        print(f"| **models** | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
