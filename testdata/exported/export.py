"""Writes this folder's files. Run it with scripts/peer, and with the package `flatbuffers` on PYTHONPATH.

NAME.jaxexp comes with arguments, JAX's results and, for several platforms, the module as text and as bare bytecode.
pairs/NAME.VERSION.mlirbc is bytecode of that version of StableHLO, and pairs/NAME.mlir is its text.
"""

import collections
import dataclasses
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import jax.numpy as jnp
import numpy as np
from jax import export
from jax._src import core, effects
from jax.interpreters import mlir
from jax.sharding import PartitionSpec as P
from jaxlib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

here = Path(__file__).parent
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
jax.config.update("jax_traceback_in_locations_limit", 2)
random = np.random.default_rng(0)

State = collections.namedtuple("State", ["count", "key"])
export.register_namedtuple_serialization(State, serialized_name="State")


def normal(*shape: int) -> np.ndarray:
    return random.normal(size=shape).astype(np.float32)


def save(name: str, function: Callable[..., Any], *args: Any, platforms: tuple[str, ...], **kwargs: Any) -> Any:
    exported = export.export(jax.jit(function), platforms=platforms)(*args, **kwargs)
    (here / f"{name}.jaxexp").write_bytes(exported.serialize())
    for suffix, tree in ("in", (args, kwargs)), ("out", function(*args, **kwargs)):
        leaves = jax.tree.leaves(tree)
        arrays = [jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x for x in leaves]
        np.savez(here / f"{name}.{suffix}.npz", *map(np.asarray, arrays))
    return exported


def layer(params: dict[str, Any], state: State, x: Any, *, scale: Any) -> dict[str, Any]:
    """It uses neither `params['spare']` nor anything of `state`."""
    y = jnp.tanh(x @ params["w"]) * scale
    return {"y": y, "totals": (y.sum(), y.max())}


def solve(a: Any, b: Any) -> Any:
    """Each platform has its own custom calls. Those of the TPU and of ROCm would be refused."""
    mark = jax.lax.platform_dependent(cpu=lambda: 1.0, cuda=lambda: 2.0, default=lambda: 3.0)
    return jnp.linalg.solve(a, b), jnp.float32(mark)


def marked(x: Any) -> Any:
    """Nothing but the list of platforms tells these branches apart."""
    return jax.lax.platform_dependent(x, cpu=lambda x: x + 1, default=lambda x: x * 10)


@dataclasses.dataclass(frozen=True)
class Ordered(effects.Effect):
    """JAX's own ordered effects are callbacks, which it does not serialise."""


def pass_token(context: Any, x: Any) -> list[Any]:
    context.set_tokens_out(context.tokens_in)
    return [x]


effects.ordered_effects.add_type(Ordered)
effects.lowerable_effects.add_type(Ordered)
effectful = core.Primitive("effectful")
effectful.def_impl(lambda x: x)
effectful.def_effectful_abstract_eval(lambda x: (x, {Ordered()}))
mlir.register_lowering(effectful, pass_token)


def ordered(spare: Any, x: Any) -> Any:
    return effectful.bind(x) + 1


def save_pair(name: str, module: ir.Module, versions: list[str], text: str = "") -> None:
    for version in versions:
        bytecode = _jax.mlir.serialize_portable_artifact(module, version, True)
        (here / f"pairs/{name}.{version}.mlirbc").write_bytes(bytecode)
    # Serialising has expanded CHLO, so the text is that of the result.
    text = text or stablehlo.deserialize_portable_artifact(module.context, bytecode).operation.get_asm(
        enable_debug_info=True
    )
    (here / f"pairs/{name}.mlir").write_text(text)


def classic(x: Any, kernel: Any, rows: Any) -> Any:
    """Only operations that the first version of StableHLO had."""
    y = jax.lax.conv(x, kernel, (2,), "SAME")
    y = jax.lax.reduce_window(y, -jnp.inf, jax.lax.max, (1, 1, 2), (1, 1, 1), "VALID")[0]
    y = jnp.sort(y[rows] @ y.T).at[rows].add(1.5)
    y = jax.lax.fori_loop(0, 3, lambda i, y: jax.lax.cond(i > 0, jnp.cos, jnp.exp, y), y)
    table = np.arange(150, dtype=np.int16) % 7
    return y, jnp.fft.rfft(y), jnp.where(table > 2, table, rows[0]), (rows > 0) & np.array([True, False, True])


def recent(x: Any) -> Any:
    """Shardy's attributes, a collective, and operations that StableHLO gained late."""
    y = jax.shard_map(lambda x: jax.lax.psum(x, "b"), out_specs=P("a", None))(x)
    z = jnp.dot(y, y.T, precision="BF16_BF16_F32", out_sharding=P())
    return jax.lax.exp2(z), jax.lax.log2(z), jax.lax.fma(z, z, z), jax.lax.top_k(z, 2), jnp.linalg.cholesky(z)


params = {"spare": np.ones((2, 3), np.int8), "w": normal(4, 3)}
state = State(np.int32(0), jax.random.key(0))
save("layer", layer, params, state, normal(2, 4), scale=np.float32(2), platforms=("cpu",))
for name, exported in {
    "solve": save("solve", solve, normal(3, 3), normal(3), platforms=("tpu", "cuda", "rocm", "cpu")),
    "marked": save("marked", marked, np.int32(5), platforms=("tpu", "cpu")),
}.items():
    (here / f"{name}.mlirbc").write_bytes(exported.mlir_module_serialized)
    (here / f"{name}.mlir").write_text(exported.mlir_module())
save("ordered", ordered, normal(1), normal(2), platforms=("cuda", "cpu"))

(here / "pairs").mkdir(exist_ok=True)
module = jax.jit(classic).lower(normal(1, 2, 9), normal(3, 2, 3), np.arange(3, dtype=np.int32)).compiler_ir()
# These have the versions 0, 1, 3, 4 and 6 of MLIR's container.
save_pair("classic", module, ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "1.0.0"])
with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"))):
    sharded = jax.jit(recent).lower(jax.device_put(normal(4, 4), P("a", "b"))).compiler_ir()
save_pair("recent", sharded, [stablehlo.get_current_version()])

with mlir.make_ir_context():
    resource = """func.func @main() -> tensor<2xi32> {
  %w = sdy.constant dense_resource<w> : tensor<2xi32> loc(unknown)
  return %w : tensor<2xi32>
}
{-# dialect_resources: { builtin: { w: "0x400000000700000009000000" } } #-}
"""
    save_pair("resource", ir.Module.parse(resource), [stablehlo.get_current_version()], resource)
    plain = io.BytesIO()
    ir.Module.parse("func.func @main() { return }").operation.write_bytecode(plain)
    (here / "not_portable.mlirbc").write_bytes(plain.getvalue())


def branches(x: Any) -> Any:
    return jax.lax.platform_dependent(x, cpu=lambda x: x + 10, cuda=lambda x: x + 20, tpu=lambda x: x + 30)


inner = export.export(jax.jit(branches), platforms=("tpu", "cuda", "cpu"))(np.int32(1))
save("nested", lambda x: inner.call(x), np.int32(1), platforms=("cpu", "cuda"))
save("nested_in_one", lambda x: inner.call(x), np.int32(1), platforms=("cpu",))
