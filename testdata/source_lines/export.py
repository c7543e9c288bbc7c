"Writes one model in each of JAX's formats, with call stacks. Usage: scripts/peer testdata/source_lines/export.py"

import pathlib

import jax
import jax.numpy as jnp

PACKAGE = """\
def dense(w, x):
    return x @ w
"""

MODEL = """\
def model(w, x):
    # The tests know the numbers of these lines.
    y = dense(w, x)

    return jnp.sort(y, axis=0)
"""

# Both get made-up paths, and this file's own frames lose their folders.
jax.config.update("jax_hlo_source_file_canonicalization_regex", r".*/(?=export\.py)")
scope = {"jnp": jnp}
exec(compile(PACKAGE, "/env/site-packages/layers/dense.py", "exec"), scope)
exec(compile(MODEL, "/project/model.py", "exec"), scope)

lowered = jax.jit(scope["model"]).lower(jnp.ones((64, 64)), jnp.ones((64, 64)))
folder = pathlib.Path(__file__).parent
(folder / "model.mlir").write_text(lowered.as_text(debug_info=True))
(folder / "model.hlo").write_text(lowered.as_text("hlo", debug_info=True))
(folder / "model.pb").write_bytes(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
