"""Fills a folder with NAME.VERSION.mlirbc and NAME.mlir. scripts/upstream-exports runs it."""

import contextlib
import re
import sys
from pathlib import Path

from jax.interpreters import mlir
from jaxlib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

# The first five have different versions of MLIR's container.
VERSIONS = ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "1.0.0", "1.12.0", stablehlo.get_current_version()]

pairs, checkout, *folders = map(Path, sys.argv[1:])
for bytecode in (checkout / "stablehlo/tests/vhlo").glob("*.bc"):
    # That one is of a version to come, and has no text in StableHLO.
    if bytecode.name.startswith("invalid"):
        continue
    name = bytecode.name.removesuffix(".mlir.bc").replace(".", "_")
    # xla-aot refuses a function without a body. None of these is called.
    text = re.sub(r"(?m)^func.func private @\w+\(\)[^{\n]*$", "", bytecode.with_suffix("").read_text())
    (pairs / f"{name}.mlirbc").write_bytes(bytecode.read_bytes())
    (pairs / f"{name}.mlir").write_text(text)

for path in (path for folder in folders for path in folder.rglob("*.mlir")):
    for version in VERSIONS:
        name = f"{path.parent.name}_{path.stem}_{version}".replace(".", "_")
        # A module may have operations that the version lacks.
        with mlir.make_ir_context() as context, contextlib.suppress(_jax.JaxRuntimeError, ir.MLIRError):
            serialised = _jax.mlir.serialize_portable_artifact(ir.Module.parse(path.read_text()), version, True)
            # Serialising expands CHLO, so the text is that of the result. Only the generic form has every location.
            module = stablehlo.deserialize_portable_artifact(context, serialised)
            (pairs / f"{name}.mlirbc").write_bytes(serialised)
            text = module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
            (pairs / f"{name}.mlir").write_text(text)
