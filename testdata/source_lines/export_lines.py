"Writes one model in each of JAX's formats, with call stacks. Usage: scripts/peer testdata/source_lines/export_lines.py"

import pathlib
import re
import runpy
import tempfile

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

scope = {"jnp": jnp}
with tempfile.TemporaryDirectory() as root:
    # The paths lose that root, and this file's own frames lose their folders.
    jax.config.update("jax_hlo_source_file_canonicalization_regex", rf"{re.escape(root)}|.*/(?=export_lines\.py)")
    for name, source in [("env/site-packages/layers/dense.py", PACKAGE), ("project/model.py", MODEL)]:
        path = pathlib.Path(root, name)
        path.parent.mkdir(parents=True)
        path.write_text(source)
        scope = runpy.run_path(str(path), scope)

lowered = jax.jit(scope["model"]).lower(jnp.ones((64, 64)), jnp.ones((64, 64)))
folder = pathlib.Path(__file__).parent
(folder / "model.mlir").write_text(lowered.as_text(debug_info=True))
(folder / "model.hlo").write_text(lowered.as_text("hlo", debug_info=True))
(folder / "model.pb").write_bytes(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
