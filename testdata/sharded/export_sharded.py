"""Writes the modules in this folder, with their inputs and JAX's results.

Usage: scripts/peer testdata/sharded/export_sharded.py
"""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)
MESH = Mesh(np.array(jax.devices()).reshape(2, 2), ("i", "j"))


def export(name: str, function: Callable, *shapes: tuple[int, ...]) -> None:
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(shape, np.float32) for shape in shapes]
    lowered = (function if hasattr(function, "lower") else jax.jit(function)).lower(*inputs)
    stem = Path(__file__).with_name(name)
    stem.with_suffix(".hlo").write_text(lowered.as_text("hlo").rstrip() + "\n")
    stem.with_suffix(".mlir").write_text(lowered.as_text())
    np.savez(stem.with_suffix(".in.npz"), *inputs)
    np.savez(stem.with_suffix(".out.npz"), *jax.tree.leaves(lowered.compile()(*inputs)))


def two_maps(x: jax.Array, w: jax.Array) -> tuple[jax.Array, ...]:
    """With work on a whole array between them, and different tilings on either side of it."""
    product = jax.shard_map(
        lambda x, w: jax.lax.psum(x @ w, "j"), mesh=MESH, in_specs=(P("i", "j"), P("j")), out_specs=P("i")
    )(x, w)
    tiles = P(None, ("j", "i"))
    numbered = jax.shard_map(lambda y: y + jax.lax.axis_index(("i", "j")), mesh=MESH, in_specs=tiles, out_specs=tiles)(
        product - product.mean(0)
    )
    return product, numbered, x.sum()


def gradient_mean(w: jax.Array, x: jax.Array) -> jax.Array:
    return w - jax.lax.pmean(jax.grad(lambda w: jnp.tanh(x @ w).sum())(w), "batch")


def ring_in_a_scan(x: jax.Array, steps: jax.Array) -> tuple[jax.Array, jax.Array]:
    turn = jax.shard_map(
        lambda x: jax.lax.ppermute(x, "j", [(0, 1), (1, 0)]), mesh=MESH, in_specs=P("j"), out_specs=P("j")
    )
    return jax.lax.scan(lambda x, step: (turn(x) + step, x[0]), x, steps)


def annotated(x: jax.Array, w: jax.Array) -> jax.Array:
    return jnp.tanh(jax.lax.with_sharding_constraint(x @ w, NamedSharding(MESH, P("i", "j"))))


export("two_maps", two_maps, (4, 6), (6, 8))
export("gradient_mean", jax.pmap(gradient_mean, "batch"), (4, 6, 3), (4, 5, 6))
export("ring_in_a_scan", ring_in_a_scan, (4, 3), (5, 4, 3))
export("annotated", annotated, (4, 6), (6, 8))
