"Writes modules with symbolic dimensions. Usage: scripts/peer testdata/entries/export_entries.py"

import pathlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import export

jax.config.update("jax_traceback_in_locations_limit", 0)


def step(x: jax.Array, state: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    sums = x.sum(axis=1)
    # The last is empty where n is 1.
    return state + jnp.concatenate([sums, -sums], axis=1), 2 * x + 1, x[:, 1::2]


def dense(w: jax.Array, x: jax.Array) -> jax.Array:
    return x @ w


def square(x: jax.Array) -> jax.Array:
    return x * x


def write(
    function: Callable[..., Any], dtype: Any, shapes: list[tuple[Any, ...]], donated: tuple[int, ...] = ()
) -> None:
    arrays = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    exported = export.export(jax.jit(function, donate_argnums=donated), platforms=["cpu", "cuda"])(*arrays)
    pathlib.Path(__file__).with_name(f"{function.__name__}.mlir").write_text(exported.mlir_module())


b, n, m = export.symbolic_shape("b, n, m", constraints=["b <= n + 2"])
write(step, jnp.int32, [(b, n, m), (b, 2 * m)], donated=(1,))
write(dense, jnp.float32, [(1024, 1024), (*export.symbolic_shape("rows"), 1024)])
write(square, jnp.int32, [export.symbolic_shape("b, n, m")])
