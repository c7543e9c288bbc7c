"""`export`. It imports a framework only when it is called."""

import inspect
import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _folder
from ._arrays import is_tensor
from ._call import Argument, Call
from ._model import StrPath
from ._plugin import check_jax_version
from ._sizes import Sizes, read_ranges


def export(
    function: Callable[..., Any],
    /,
    *args: Any,
    path: StrPath,
    kwargs: Mapping[str, Any] | None = None,
    weights: Argument | Collection[Argument] = (),
    static: Argument | Collection[Argument] = (),
    shapes: str | Mapping[str, str] | None = None,
    dims: Mapping[str, Sizes] | None = None,
    platforms: Sequence[str] = ("cpu",),
    rtol: float | None = None,
    atol: float | None = None,
) -> Path:
    """Writes a function's module, its weights and a golden suite into the folder `path`, which it returns.

    Args:
        function: A JAX function, a model of Flax or Equinox, a PyTorch module, or a method of a model.
        args, kwargs: An example call. The golden suite has the framework's own results for it.
        weights: The names or positions of arguments to build in. A model's own arrays always are.
        static: Those of arguments that are fixed when exporting, like the `static_argnames` of `jax.jit`.
        shapes: Shapes with variable dimensions, such as `"b, ..."`: one for all arrays, or some by their names.
        dims: The least and greatest size of each variable dimension, such as `{"b": (1, 16)}`.
        platforms: `cpu`, `cuda` or both.
        rtol, atol: The suite's tolerances. The defaults follow the arrays' precision and the function's conditioning.
    """
    folder, kwargs, ranges = Path(path), dict(kwargs or {}), read_ranges(dims or {})
    platforms = _several(platforms)
    if not platforms or not set(platforms) <= {"cpu", "cuda"}:
        raise ValueError(f"platforms is {platforms}, but may have only cpu and cuda")
    if not all(0 <= tolerance < math.inf for tolerance in (rtol or 0, atol or 0)):
        raise ValueError("a tolerance is finite and not negative")
    is_torch = _is_torch(function, [*args, *kwargs.values()])
    _import_frameworks(is_torch)
    from . import _from_jax, _golden, _lower, _shapes

    if is_torch:
        from . import _from_torch

        if _several(weights):
            raise ValueError("weights= is for JAX; a PyTorch module's weights are its parameters and buffers")
        call = Call(
            getattr(function, "forward", function), args, kwargs, (), _several(static), numbers_are_arrays=False
        )
        sized = _shapes.Shapes(call.inputs, shapes or {}, ranges)
        program = _from_torch.program_of(function, call, sized)
    else:
        function, call = _from_jax.call_of(function, args, kwargs, _several(weights), _several(static))
        sized = _shapes.Shapes(call.inputs, shapes or {}, ranges)
        program = _from_jax.program_of(function, call, args, kwargs)
    lowered = _lower.lower(_folder.module_name(folder), program, call, sized, platforms)
    cases = _golden.cases(program, call.inputs, sized, lowered.types, rtol, atol)
    _folder.write(folder, lowered.module, lowered.weights, cases, platforms[0], ranges)
    return folder


def _several(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | int) else list(value)


def _is_torch(function: object, arguments: Sequence[object]) -> bool:
    model = function.__self__ if inspect.ismethod(function) else function
    return "torch" in sys.modules and (
        isinstance(model, sys.modules["torch"].nn.Module) or any(map(is_tensor, arguments))
    )


def _import_frameworks(is_torch: bool) -> None:
    try:
        import jax

        if is_torch:
            import torchax  # noqa: F401
    except ImportError as error:
        extra = "torch" if is_torch else "jax"
        raise ImportError(f"export needs what pip install 'xla-aot[{extra}]' brings: {error}") from error
    check_jax_version(jax.__version_info__)
