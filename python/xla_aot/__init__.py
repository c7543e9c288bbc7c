"""From a JAX function or a PyTorch module to a self-contained object, and back to a Python callable.

    xla_aot.export(model, x, path="mlp")    # The module, its weights and a golden suite.
    compiled = xla_aot.compile("mlp")       # mlp/mlp.aot, with the object and its C header.
    y = compiled(x)

Only `export` needs a framework. The package also holds a plugin, which JAX uses with `JAX_PLATFORMS=xla_aot`.
"""

from ._command import compile, test
from ._errors import Error
from ._export import export
from ._model import Model, load
from ._structure import Record

__all__ = ["Error", "Model", "Record", "compile", "export", "load", "test"]
