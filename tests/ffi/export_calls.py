"""Calls the handlers of ./handlers.so with JAX, and writes the module in each format, its inputs and JAX's results."""

import ctypes
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

library = ctypes.CDLL("./handlers.so")
SYMBOLS = {"mine.rms-norm": "RmsNorm"} | {name: name for name in ["attributes", "echo", "increment", "count", "later"]}
for target, symbol in SYMBOLS.items():
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(getattr(library, symbol)))


def model(x: jax.Array) -> list[jax.Array]:
    normed = jax.ffi.ffi_call("mine.rms-norm", x)(x, eps=np.float32(1e-5))
    attributes = jax.ffi.ffi_call("attributes", jax.ShapeDtypeStruct((256,), jnp.float32))(
        inner={"small": np.int8(-3), "Yes": True},
        count=-7,
        ratio=2.5,
        large=np.uint32(4_000_000_000),
        infinite=np.float32(-np.inf),
        text='a,"}\n\\',
        floats=np.array([[1.5, np.inf], [-2, 1e-5]], np.float32),
        repeated=np.full(3, 9, np.int64),
        empty=np.zeros(0, np.uint8),
        long=np.arange(200, dtype=np.int32),
    )
    facts = jax.ShapeDtypeStruct((40,), jnp.int32)
    mixed = [x + 2j * x, x > 0, x.astype(jnp.bfloat16), x.sum(), x[:0]]
    echoed = jax.ffi.ffi_call("echo", [*mixed, facts])(*mixed)
    laid_out = jax.ffi.ffi_call(
        "echo", [x, x, facts], input_layouts=[(2, 0, 1), (0, 1, 2)], output_layouts=[(0, 1, 2), (2, 1, 0), (0,)]
    )(x, normed)
    incremented = jax.ffi.ffi_call("increment", x, input_output_aliases={0: 0})(normed)
    token, counts = jax.lax.create_token(), []
    for _ in range(2):
        count = jax.ffi.ffi_call("count", [jax.typeof(token), jax.ShapeDtypeStruct((), jnp.int32)])
        token, calls = count(token)
        counts.append(calls)
    later = jax.ffi.ffi_call("later", x)(x)
    widened = [array.astype(jnp.float32) if array.dtype == jnp.bfloat16 else array for array in echoed]
    return [normed, attributes, *widened, *laid_out, incremented, *counts, later]


x = np.arange(-9, 15, dtype=np.float32).reshape(2, 3, 4)
lowered = jax.jit(model).lower(x)
Path("model.hlo").write_text(lowered.as_text("hlo"))
Path("model.mlir").write_text(lowered.as_text())
Path("model.pb").write_bytes(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
unchecked = [jax.export.DisabledSafetyCheck.custom_call(target) for target in SYMBOLS]
Path("model.mlirbc").write_bytes(jax.export.export(jax.jit(model), disabled_checks=unchecked)(x).mlir_module_serialized)
np.save("x.npy", x)
np.savez("expected.npz", *lowered.compile()(x))
