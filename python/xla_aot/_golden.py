"""The cases of an export's golden suite, and their tolerances."""

import warnings
from collections.abc import Iterable, Mapping

import ml_dtypes
import numpy as np

from ._arrays import to_numpy
from ._folder import Case
from ._program import Arrays, Program
from ._shapes import Shapes

#: The defaults of `xla-aot run --expect`, which suit a well-conditioned function in 32 bits.
_LEAST_RTOL, _LEAST_ATOL = 1e-4, 1e-5

#: Two compilers round differently at every step, not only at the first, so they differ by more than one nudge shows.
_NUDGES = 4

#: A result's `atol` stays within this many times `rtol` of its greatest element, since a nudge may cross a discontinuity.
_MOST_RTOLS = 10

NumpyArrays = Mapping[str, np.ndarray]


def cases(
    program: Program,
    example: Arrays,
    shapes: Shapes,
    types: Mapping[str, np.dtype],
    rtol: float | None,
    atol: float | None,
) -> dict[str, Case]:
    """The example, and the start of it at the least sizes, which tracing is most likely to get wrong."""

    def case(inputs: Arrays) -> Case:
        arrays = {
            name: to_numpy(array).astype(types[name], copy=False)
            for name, array in {**program.weights, **inputs}.items()
        }
        results = program.reference(arrays)
        relative = _relative_tolerance([*arrays.values(), *results.values()]) if rtol is None else rtol
        atols = _absolute_tolerances(program, arrays, results, relative) if atol is None else {}
        absolute = _LEAST_ATOL if atol is None else atol
        return Case([arrays[name] for name in inputs], results, float(relative), float(absolute), atols)

    made = {"example": case(example)}
    least = {name: least for name, (least, _) in shapes.ranges.items()}
    if least != shapes.example:
        try:
            made["least"] = case(shapes.resize(example, least))
        except Exception as error:  # noqa: BLE001 - The values may make no sense when they are cut short.
            warnings.warn(f"the golden suite has no case for the sizes {least}, at which the function raises {error!r}")
    return made


def _is_computed_in(dtype: np.dtype) -> bool:
    """Narrower floats only store values."""
    return dtype.name.startswith(("float", "bfloat", "complex")) and dtype.itemsize >= 2


def _relative_tolerance(arrays: Iterable[np.ndarray]) -> float:
    steps = [float(ml_dtypes.finfo(array.dtype).eps) for array in arrays if _is_computed_in(array.dtype)]
    return _rounded(max(_LEAST_RTOL, 2 * max(steps, default=0)))


def _absolute_tolerances(program: Program, arrays: NumpyArrays, results: NumpyArrays, rtol: float) -> dict[str, float]:
    """For the results that need more than the least: those that move far when the last bits of the arguments do."""
    try:
        moved = program.reference({name: _nudged(array) for name, array in arrays.items()})
    except Exception:  # noqa: BLE001 - The function checks its arguments exactly, so there is nothing to measure.
        return {}
    atols = {}
    for name in (name for name, result in results.items() if _is_computed_in(result.dtype)):
        wide = np.complex128 if results[name].dtype.kind == "c" else np.float64
        before, after = results[name].astype(wide), moved[name].astype(wide)
        finite = np.isfinite(before) & np.isfinite(after)
        movement, greatest = (np.max(np.abs(it), initial=0) for it in (after[finite] - before[finite], before[finite]))
        atols[name] = _rounded(min(_NUDGES * movement, _MOST_RTOLS * rtol * greatest))
    return {name: atol for name, atol in atols.items() if atol > _LEAST_ATOL}


def _nudged(array: np.ndarray) -> np.ndarray:
    """Each float's last bit is flipped, unless it is zero or not finite."""
    if not _is_computed_in(array.dtype):
        return array
    flat = array.flatten()
    parts = flat.view(flat.real.dtype)
    bits = parts.view(f"uint{8 * parts.itemsize}")
    bits ^= np.isfinite(parts) & (parts != 0)
    return flat.reshape(array.shape)


def _rounded(tolerance: float) -> float:
    return float(f"{tolerance:.1e}")
