"""Times data-parallel train steps: the combiner and the overlap under MPI, and threads beside JAX's host devices.

Usage: scripts/peer scripts/benchmark/collectives.py XLA_AOT, where that binary has the feature `mpi`.
The slow link is the loopback of a network namespace of its own, which needs `unshare`, `ip` and `tc`.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

# The same as --xla_force_host_platform_device_count.
jax.config.update("jax_num_cpu_devices", 4)
ROUNDS = 3
MPIRUN = [str(Path(__file__).parents[1] / "mpirun-local"), "-n", "2"]
THROTTLE = 'ip link set lo up && tc qdisc add dev lo root tbf rate 2gbit burst 128kb latency 1s && exec "$@"'
SLOW_LINK = ["unshare", "--net", "--map-root-user", "sh", "-c", THROTTLE, "sh"]
SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
Tree = Any


@dataclass
class Step:
    folder: Path
    compiled: Any
    arguments: Tree


def export(folder: Path, devices: int, layers: int, width: int, batch: int, *, manual: bool = True) -> Step:
    """A manual step is a shard_map. Any other has only the shardings of its arguments, and is partitioned."""

    def loss(weights: Tree, x: jax.Array) -> jax.Array:
        y = x
        for matrix, bias in weights:
            y = y + jnp.tanh(y @ matrix + bias) / layers
        return (y**2).mean()

    def step(weights: Tree, x: jax.Array) -> Tree:
        gradients = jax.grad(loss)(weights, x)
        return jax.tree.map(lambda w, g: w - 0.1 * (jax.lax.pmean(g, "data") if manual else g), weights, gradients)

    mesh = Mesh(np.array(jax.devices()[:devices]), ("data",))
    random = np.random.default_rng(0)

    def array(spec: P, *dims: int) -> jax.Array:
        return jax.device_put(random.standard_normal(dims, np.float32) / width**0.5, NamedSharding(mesh, spec))

    weights = [(array(P(), width, width), array(P(), width)) for _ in range(layers)]
    arguments = weights, array(P("data"), batch * devices, width)
    mapped = jax.shard_map(step, mesh=mesh, in_specs=(P(), P("data")), out_specs=P(), check_vma=False)
    lowered = jax.jit(mapped if manual else step).lower(*arguments)
    compiled = lowered.compile()
    folder.mkdir()
    (folder / "step.hlo").write_text(lowered.as_text("hlo"))
    np.savez(folder / "in.npz", *jax.tree.leaves(arguments))
    np.savez(folder / "out.npz", *jax.tree.leaves(compiled(*arguments)))
    return Step(folder, compiled, arguments)


def time_ours(step: Step, launcher: list[str], *flags: str) -> float:
    """The results must be JAX's."""
    run = [*launcher, sys.argv[1], "run", "step.hlo", "--input=in.npz", "--expect=out.npz", "--bench", *flags]
    printed = subprocess.run(run, cwd=step.folder, check=True, stdout=subprocess.PIPE, text=True).stdout
    number, unit = re.findall(r"median ([\d.]+)(\S+)", printed)[0]
    return float(number) * SECONDS[unit]


def time_jax(step: Step) -> float:
    times: list[float] = []
    while sum(times) < 1:
        start = time.perf_counter()
        jax.block_until_ready(step.compiled(*step.arguments))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(name: str, pairs: list[tuple[float, float]]) -> None:
    before, after = map(statistics.median, zip(*pairs, strict=True))
    print(f"| {name} | {before * 1e3:.2f} | {after * 1e3:.2f} | {before / after:.2f} |", flush=True)


def main(folder: Path) -> None:
    sizes = {"small": (64, 32, 16), "large": (8, 512, 512)}
    steps = {(name, n): export(folder / f"{name}{n}", n, *size) for name, size in sizes.items() for n in (2, 4)}
    small, large, rounds = steps["small", 2], steps["large", 2], range(ROUNDS)
    apart = "--xla_gpu_all_reduce_combine_threshold_bytes=0"
    print("| Comparison | First, ms | Second, ms | Ratio |\n|---|---|---|---|")
    pairs = [(time_ours(small, MPIRUN, apart), time_ours(small, MPIRUN)) for _ in rounds]
    report("small, MPI: without the combiner, and with", pairs)
    slow, hiding = SLOW_LINK + MPIRUN, "--xla_gpu_enable_latency_hiding_scheduler"
    pairs = [(time_ours(large, slow, apart), time_ours(large, slow, apart, hiding)) for _ in rounds]
    report("large, MPI at 2 Gbit/s: without overlap, and with", pairs)
    for (name, devices), step in steps.items():
        report(f"{name}, {devices} devices: JAX, and threads", [(time_jax(step), time_ours(step, [])) for _ in rounds])
    for name, size in sizes.items():
        step = export(folder / f"{name}_partitioned", 2, *size, manual=False)
        pairs = [(time_jax(step), time_ours(step, [])) for _ in rounds]
        report(f"{name}, partitioned for 2 devices: JAX, and threads", pairs)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.argv[1] = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
