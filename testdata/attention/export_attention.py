"""Writes NAME.mlirbc for each kind of attention, which gives its result and its gradients, for any batch and length.

Usage: scripts/peer testdata/attention/export_attention.py
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array, export

Attend = Callable[[Array, Array, Array], Array]


def plain(q: Array, k: Array, v: Array) -> Array:
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    scores = jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], bool)), scores, -1e9)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


def windowed(q: Array, k: Array, v: Array) -> Array:
    """`local_window_size` would need a fixed length."""
    back = jnp.arange(q.shape[1])[:, None] - jnp.arange(k.shape[1])
    return jax.nn.dot_product_attention(q, k, v, mask=((back >= -3) & (back <= 20))[None, None])


def divided_last(q: Array, k: Array, v: Array) -> Array:
    scores = jnp.tanh(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 5) * 5
    powers = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return jnp.einsum("bhqk,bkhd->bqhd", powers, v) / powers.sum(-1).mT[..., None]


def through_maximum(q: Array, k: Array, v: Array) -> Array:
    """The gradient of the maximum looks for the scores that equal it."""
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4
    powers = jnp.exp(scores - scores.max(-1, keepdims=True))
    return jnp.einsum("bhqk,bkhd->bqhd", powers / powers.sum(-1, keepdims=True), v)


def with_gradients(attend: Attend, q: Array, k: Array, v: Array, cotangent: Array) -> tuple[Array, ...]:
    result, pull_back = jax.vjp(attend, q, k, v)
    return result, *pull_back(cotangent)


def write(name: str, attend: Attend, dtype: str, key_heads: int) -> None:
    b, n = export.symbolic_shape("b, n")
    q, k = (jax.ShapeDtypeStruct((b, n, heads, 24), dtype) for heads in (2, key_heads))
    exported = export.export(jax.jit(partial(with_gradients, attend)))(q, k, k, q)
    Path(__file__).with_name(f"{name}.mlirbc").write_bytes(exported.mlir_module_serialized)


if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)
    write("plain_f32", plain, "float32", 2)
    write("plain_bf16", plain, "bfloat16", 2)
    write("grouped_causal_bf16", partial(jax.nn.dot_product_attention, is_causal=True), "bfloat16", 1)
    write("grouped_window_f32", windowed, "float32", 1)
    write("divided_last_f32", divided_last, "float32", 2)
    write("through_maximum_f32", through_maximum, "float32", 2)
