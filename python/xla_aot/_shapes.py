"""The shapes of the inputs, in which a size may be an expression in variable dimensions."""

import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ._sizes import Ranges


def size_at(size: Any, sizes: Mapping[str, int]) -> int:
    return size if isinstance(size, int) else int(size._evaluate(sizes))


class Shapes:
    def __init__(self, inputs: Mapping[str, Any], written: str | Mapping[str, str], ranges: Ranges) -> None:
        """`written` and `ranges` are the `shapes` and `dims` of `export`."""
        self.ranges = ranges
        self.least = {name: least for name, (least, _) in ranges.items()}
        bounds = [(f"{name} >= {least}", f"{name} <= {most}") for name, (least, most) in ranges.items()]
        scope = jax.export.SymbolicScope(list(itertools.chain(*bounds)))
        specs = _specs(inputs, written)
        #: By the inputs' names.
        self.of: dict[str, tuple[Any, ...]] = {}
        for name, array in inputs.items():
            try:
                self.of[name] = tuple(jax.export.symbolic_shape(specs.get(name), scope=scope, like=np.shape(array)))
                if len(self.of[name]) != np.ndim(array):
                    raise ValueError(f"{specs[name]!r} has too few dimensions; end it with ... to keep the others")
            except (ValueError, IndexError) as error:
                raise ValueError(f"{name} has the shape {tuple(np.shape(array))}: {error}") from None
        sizes = [size for shape in self.of.values() for size in shape if not isinstance(size, int)]
        used = {name for size in sizes for name in size._get_vars()}
        for name in sorted(used - ranges.keys()):
            raise ValueError(f"{name} needs its least and greatest size, as in dims={{{name!r}: (1, 16)}}")
        for name in sorted(ranges.keys() - used):
            raise ValueError(f'dims has {name!r}, but no shape does; give one such as shapes="{name}, ..."')
        #: The size of each dimension in the example.
        self.example = self._solve(inputs)

    def _solve(self, inputs: Mapping[str, Any]) -> dict[str, int]:
        """As in JAX, a dimension is found from a size that is linear in it, and has no other unknown."""
        known: dict[str, int] = {}
        pairs = [(name, *pair) for name, array in inputs.items() for pair in zip(self.of[name], np.shape(array))]
        for _, (_, size, actual) in itertools.product(self.ranges, pairs):
            if not isinstance(size, int) and len(unknown := size._get_vars() - known.keys()) == 1:
                (dimension,) = unknown
                offset, one = (size_at(size, {**known, dimension: value}) for value in (0, 1))
                known |= {dimension: (actual - offset) // (one - offset)} if one != offset else {}
        for dimension, (least, most) in self.ranges.items():
            if dimension not in known:
                raise ValueError(f"the shapes of the arguments do not tell the size of {dimension}")
            if not least <= known[dimension] <= most:
                raise ValueError(f"{dimension} is {known[dimension]} in the example, outside dims' {(least, most)}")
        for name, size, _ in (pair for pair in pairs if size_at(pair[1], known) != pair[2]):
            actual, wanted = tuple(np.shape(inputs[name])), self.of[name]
            raise ValueError(
                f"{name} has the shape {actual}, which is not {wanted}, as {size} is {size_at(size, known)}"
            )
        return known

    def resize(self, inputs: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Any]:
        """The inputs at other sizes: cut short, or repeated."""
        resized = dict(inputs)
        for name, shape in self.of.items():
            for axis, (size, actual) in enumerate(zip(shape, np.shape(inputs[name]))):
                if (wanted := size_at(size, sizes)) != actual:
                    resized[name] = resized[name][(slice(None),) * axis + (np.arange(wanted) % actual,)]
        return resized


def _specs(inputs: Mapping[str, Any], written: str | Mapping[str, str]) -> dict[str, str]:
    """The shape that is written for each array. A name stands for the arrays within it too, but never for a scalar."""
    specs: dict[str, str] = {}
    for key, spec in sorted({"": written}.items() if isinstance(written, str) else written.items()):
        within = [name for name in inputs if not key or name == key or name.startswith((f"{key}.", f"{key}["))]
        if key and not within:
            raise ValueError(f"shapes= names {key!r}, but the arrays are {list(inputs)}")
        specs |= {name: spec for name in within if np.ndim(inputs[name]) or name == key}
    return specs
