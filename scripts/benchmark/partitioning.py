"""Compiles a fully sharded train step of Llama 2 7B's shape for CUDA, beside XLA's plan for as many host devices.

Usage: scripts/peer scripts/benchmark/partitioning.py XLA_AOT
No array is allocated, and nothing is run. It needs GNU time.
"""

import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from xla_traffic import received_bytes

LAYERS, WIDTH, HIDDEN, HEADS, VOCABULARY, SEQUENCE = 32, 4096, 11008, 32, 32000, 2048
FEW, MANY = 8, 256
AXIS = "fsdp"
Tree = Any


@dataclass(frozen=True)
class Variant:
    scan: bool
    checkpoint: bool
    compute: str = "bfloat16"


VARIANTS = {
    "Scan, checkpoints": Variant(scan=True, checkpoint=True),
    "Unrolled, checkpoints": Variant(scan=False, checkpoint=True),
    "Unrolled, f32": Variant(scan=False, checkpoint=False, compute="float32"),
}


def weight_shapes(variant: Variant, mesh: Mesh) -> Tree:
    """Every weight is f32 and divided along its first dimension, not counting the one that a scan walks."""

    def weight(*shape: int, stacked: bool = False) -> jax.ShapeDtypeStruct:
        sharding = NamedSharding(mesh, P(None, AXIS) if stacked else P(AXIS))
        return jax.ShapeDtypeStruct((LAYERS, *shape) if stacked else shape, jnp.float32, sharding=sharding)

    shapes: dict[str, tuple[int, ...]] = {name: (WIDTH, WIDTH) for name in ("query", "key", "value", "output")}
    shapes |= {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    shapes |= {"attention_norm": (WIDTH,), "mlp_norm": (WIDTH,)}
    layer = {name: weight(*shape, stacked=variant.scan) for name, shape in shapes.items()}
    return {
        "embedding": weight(VOCABULARY, WIDTH),
        "layers": layer if variant.scan else [layer] * LAYERS,
        "norm": weight(WIDTH),
        "head": weight(WIDTH, VOCABULARY),
    }


def rms_norm(x: jax.Array, scale: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-5) * scale).astype(x.dtype)


def rotate(x: jax.Array) -> jax.Array:
    half = x.shape[-1] // 2
    angle = jnp.arange(SEQUENCE)[:, None, None] * 10000.0 ** (-jnp.arange(half) / half)
    cos, sin = jnp.cos(angle).astype(x.dtype), jnp.sin(angle).astype(x.dtype)
    low, high = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)


def loss_function(variant: Variant) -> Callable[[Tree, jax.Array, jax.Array], jax.Array]:
    def project(x: jax.Array, matrix: jax.Array) -> jax.Array:
        return x @ matrix.astype(x.dtype)

    def block(x: jax.Array, layer: Tree) -> jax.Array:
        h = rms_norm(x, layer["attention_norm"])
        q, k, v = (project(h, layer[name]).reshape(*x.shape[:2], HEADS, -1) for name in ("query", "key", "value"))
        scores = jnp.einsum("bqhd,bkhd->bhqk", rotate(q), rotate(k)).astype(jnp.float32) / math.sqrt(WIDTH // HEADS)
        attention = jax.nn.softmax(jnp.where(jnp.tri(SEQUENCE, dtype=bool), scores, -1e30)).astype(x.dtype)
        x = x + project(jnp.einsum("bhqk,bkhd->bqhd", attention, v).reshape(x.shape), layer["output"])
        h = rms_norm(x, layer["mlp_norm"])
        return x + project(jax.nn.silu(project(h, layer["gate"])) * project(h, layer["up"]), layer["down"])

    apply = jax.checkpoint(block) if variant.checkpoint else block

    def loss(weights: Tree, tokens: jax.Array, targets: jax.Array) -> jax.Array:
        x = weights["embedding"].astype(variant.compute)[tokens]
        if variant.scan:
            x, _ = jax.lax.scan(lambda x, layer: (apply(x, layer), None), x, weights["layers"])
        else:
            for layer in weights["layers"]:
                x = apply(x, layer)
        logits = project(rms_norm(x, weights["norm"]), weights["head"]).astype(jnp.float32)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), targets[..., None], axis=-1).mean()

    return loss


def adam(state: Tree, gradients: Tree) -> Tree:
    count = state["count"] + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state["mean"], gradients)
    square = jax.tree.map(lambda v, g: 0.95 * v + 0.05 * g * g, state["square"], gradients)
    rate = 3e-4 * jnp.sqrt(1 - 0.95**count) / (1 - 0.9**count)
    weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), state["weights"], mean, square)
    return {"count": count, "mean": mean, "square": square, "weights": weights}


def lower_step(variant: Variant, devices: int) -> jax.stages.Lowered:
    """One Adam step on one sequence a device. The state is donated, and comes back divided as it went in."""
    mesh = Mesh(np.array(jax.devices()[:devices]), (AXIS,))
    loss = loss_function(variant)

    def step(state: Tree, tokens: jax.Array, targets: jax.Array) -> tuple[Tree, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(state["weights"], tokens, targets)
        return adam(state, gradients), value

    weights, replicated = weight_shapes(variant, mesh), NamedSharding(mesh, P())
    count = jax.ShapeDtypeStruct((), jnp.int32, sharding=replicated)
    state = {"count": count, "mean": weights, "square": weights, "weights": weights}
    tokens = jax.ShapeDtypeStruct((devices, SEQUENCE), jnp.int32, sharding=NamedSharding(mesh, P(AXIS)))
    results = (jax.tree.map(lambda leaf: leaf.sharding, state), replicated)
    return jax.jit(step, out_shardings=results, donate_argnums=0, keep_unused=True).lower(state, tokens, tokens)


def our_figures(step: jax.stages.Lowered, folder: Path) -> dict[str, float]:
    module, artifact, usage = folder / "step.mlir", folder / "step.aot", folder / "usage"
    module.write_text(step.as_text())
    timed = ["/usr/bin/time", "--format=%e %M", f"--output={usage}"]
    subprocess.run([*timed, sys.argv[1], "compile", str(module), "--target=cuda", f"--output={artifact}"], check=True)
    seconds, kibibytes = map(float, usage.read_text().split())
    report = json.loads(subprocess.check_output([sys.argv[1], "inspect", str(artifact), "--json"]))
    held = report["device_parameter_bytes"] + report["scratch_bytes"]
    return {"seconds": seconds, "peak": kibibytes * 1024, "held": held, "received": report["exchanged_bytes"]}


def xla_figures(step: jax.stages.Lowered, devices: int) -> dict[str, float]:
    compiled = step.compile()
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    return {"held": held, "received": received_bytes(compiled.as_text() or "", devices)}


def main(folder: Path) -> None:
    jax.config.update("jax_num_cpu_devices", MANY)
    print("| Step | Devices | Compile, s | Compile, MB | Held, GB | XLA's | Received, GB | XLA's |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, variant in VARIANTS.items():
        for devices in (FEW, MANY):
            step = lower_step(variant, devices)
            ours, xla = our_figures(step, folder), xla_figures(step, devices) if devices == FEW else {}
            sizes = [f"{it[key] / 1e9:.1f}" if it else "" for key in ("held", "received") for it in (ours, xla)]
            cells = [name, str(devices), f"{ours['seconds']:.1f}", f"{ours['peak'] / 1e6:.0f}", *sizes]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
