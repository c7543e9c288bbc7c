"""From a JAX function or a PyTorch module to a self-contained object, and back to a Python callable.

    xla_aot.export(model, x, path="mlp")    # The module, its weights and a golden suite.
    compiled = xla_aot.compile("mlp")       # mlp/mlp.aot, with the object and its C header.
    y = compiled(x)

Only `export` needs a framework. The package also holds a plugin, which JAX uses with `JAX_PLATFORMS=xla_aot`.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._command import compile, test
    from ._errors import Error
    from ._export import export
    from ._model import Model, load
    from ._structure import Record
else:
    # Every JAX process imports this package to find the plugin, so each name is imported when it is first used.
    _MODULES = {
        "compile": "_command",
        "test": "_command",
        "Error": "_errors",
        "export": "_export",
        "Model": "_model",
        "load": "_model",
        "Record": "_structure",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})


__all__ = ["Error", "Model", "Record", "compile", "export", "load", "test"]
