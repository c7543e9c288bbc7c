"""Writes the modules in this folder, with their inputs and JAX's results.

Usage: scripts/peer testdata/sharded/export_sharded.py
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)
MESH = Mesh(np.array(jax.devices()).reshape(2, 2), ("i", "j"))
EXPLICIT = jax.make_mesh((2, 2), ("i", "j"))
ALL = ("i", "j")


def export(name: str, function: Callable, *shapes: tuple[int, ...], specs: Sequence[P] = (), mesh: Mesh = MESH) -> None:
    random = np.random.default_rng(0)
    inputs: list[Any] = [random.standard_normal(shape, np.float32) for shape in shapes]
    inputs[: len(specs)] = [
        jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in zip(inputs, specs, strict=False)
    ]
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


def fully_sharded(embedding: jax.Array, layers: jax.Array, scales: jax.Array, x: jax.Array) -> tuple[jax.Array, ...]:
    """The batch and every weight are cut along the same axes, and only the arguments say so."""

    def loss(weights: tuple[jax.Array, ...]) -> jax.Array:
        layer = jax.checkpoint(lambda h, own: (h + jnp.tanh(h * own[1] @ own[0] / 4), None))
        return (jax.lax.scan(layer, weights[0][(jnp.abs(x) * 5).astype(int)], weights[1:])[0] ** 2).mean()

    weights = embedding, layers, scales
    return jax.tree.map(lambda w, g: w - g, weights, jax.grad(loss)(weights))


def experts(route: jax.Array, up: jax.Array, down: jax.Array, x: jax.Array) -> jax.Array:
    """Each group of tokens gives each expert the four that suit it best."""
    gates, chosen = jax.lax.top_k(jnp.einsum("gtd,de->get", x, route), 4)
    dispatch = jax.nn.one_hot(chosen, x.shape[1])
    hidden = jnp.tanh(jnp.einsum("egcd,edf->egcf", jnp.einsum("gect,gtd->egcd", dispatch, x), up) / 4)
    return jnp.einsum("gect,egcd->gtd", dispatch * gates[..., None], jnp.einsum("egcf,efd->egcd", hidden, down)) / 32


def partly_manual(x: jax.Array, w: jax.Array) -> jax.Array:
    """One axis is the region's own, and within it a second region takes the other."""

    def outer(x: jax.Array, w: jax.Array) -> jax.Array:
        y = jnp.tanh(x @ w) + jax.lax.axis_index("i")
        y = jax.lax.ppermute(y, "i", [(0, 1), (1, 0)]) @ w.T
        inner = jax.shard_map(lambda y: y - y.max(), in_specs=P(None, "j"), out_specs=P(None, "j"), axis_names={"j"})
        return inner(y).cumsum(1)

    return jax.shard_map(outer, mesh=MESH, in_specs=(P("i"), P()), out_specs=P("i"), axis_names={"i"})(x, w) * x


def explicit(x: jax.Array, w: jax.Array) -> jax.Array:
    y = jnp.dot(x, w, out_sharding=NamedSharding(EXPLICIT, P("i", "j")))
    return jax.sharding.reshard(jax.nn.softmax(y), NamedSharding(EXPLICIT, P("j", "i")))


export("two_maps", two_maps, (4, 6), (6, 8))
export("gradient_mean", jax.pmap(gradient_mean, "batch"), (4, 6, 3), (4, 5, 6))
export("ring_in_a_scan", ring_in_a_scan, (4, 3), (5, 4, 3))
export("annotated", annotated, (4, 6), (6, 8))
weights = P(None, ALL), P(None, ALL), P(None, ALL)
export("fully_sharded", fully_sharded, (24, 16), (3, 16, 16), (3, 16), (8, 32), specs=[*weights, P(ALL)])
export("experts", experts, (8, 4), (4, 8, 64), (4, 64, 8), (4, 8, 8), specs=[P(), P(ALL), P(ALL), P(ALL)])
export("partly_manual", partly_manual, (4, 6), (6, 8), specs=[P("i"), P(None, "j")])
export("explicit", explicit, (4, 6), (6, 8), specs=[P("i", "j"), P("j")], mesh=EXPLICIT)
