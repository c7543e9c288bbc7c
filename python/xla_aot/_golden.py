"""The cases of an export's golden suite, and their tolerances."""

import warnings
from collections.abc import Iterable, Mapping

import ml_dtypes
import numpy as np

from ._arrays import to_numpy
from ._folder import Case
from ._program import Arrays, Mistraced, Program
from ._shapes import Shapes

#: The defaults of `xla-aot run --expect`, which suit a well-conditioned function in 32 bits.
_LEAST_RTOL, _LEAST_ATOL = 1e-4, 1e-5

#: Two compilers round differently at every step, not only at the first, so they differ by more than a nudge shows.
_MARGIN = 4

#: How often the function is run on nudged arrays. A solver's steps change only now and then, and a large model is slow.
_NUDGES, _NUDGES_IF_LARGE, _LARGE_BYTES = 16, 2, 16 << 20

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
        program.check_trace(arrays, results)
        relative = _relative_tolerance([*arrays.values(), *results.values()]) if rtol is None else rtol
        atols = _absolute_tolerances(program, arrays, results, relative) if atol is None else {}
        absolute = _LEAST_ATOL if atol is None else atol
        return Case([arrays[name] for name in inputs], results, float(relative), float(absolute), atols)

    made = {"example": case(example)}
    if (least := shapes.least) != shapes.example:
        try:
            made["least"] = case(shapes.resize(example, least))
        except Mistraced:
            raise
        except Exception as error:  # noqa: BLE001 - The values may make no sense when they are cut short.
            warnings.warn(f"the golden suite has no case for the sizes {least}, at which the function raises {error!r}")
    return made


def _is_float(dtype: np.dtype) -> bool:
    return dtype.name.startswith(("float", "bfloat", "complex"))


def _is_computed_in(dtype: np.dtype) -> bool:
    """Narrower floats only store values."""
    return _is_float(dtype) and dtype.itemsize >= 2


def _relative_tolerance(arrays: Iterable[np.ndarray]) -> float:
    steps = [float(ml_dtypes.finfo(array.dtype).eps) for array in arrays if _is_computed_in(array.dtype)]
    return _rounded(max(_LEAST_RTOL, 2 * max(steps, default=0)))


def _absolute_tolerances(program: Program, arrays: NumpyArrays, results: NumpyArrays, rtol: float) -> dict[str, float]:
    """For the results that need more than the least: those that move far when the last bits of the arguments do."""
    is_large = sum(array.nbytes for array in arrays.values()) > _LARGE_BYTES
    movements, rng = dict.fromkeys(results, 0.0), np.random.default_rng(0)
    for _ in range(_NUDGES_IF_LARGE if is_large else _NUDGES):
        try:
            moved = program.reference({name: _nudged(array, rng) for name, array in arrays.items()})
        except Exception:  # noqa: BLE001 - The function checks its arguments exactly, so there is nothing to measure.
            break
        movements = {name: max(most, _distance(results[name], moved[name])) for name, most in movements.items()}
    atols = {}
    for name, result in results.items():
        # An integer that moves at all, such as a count of steps, has no size that is too small to matter.
        most = _MOST_RTOLS * rtol * _distance(result, np.zeros_like(result)) if _is_float(result.dtype) else np.inf
        atols[name] = _rounded(min(_MARGIN * movements[name], most))
    return {name: atol for name, atol in atols.items() if atol > _LEAST_ATOL}


def _distance(one: np.ndarray, other: np.ndarray) -> float:
    """The greatest between elements that are finite in both."""
    wide = np.complex128 if one.dtype.kind == "c" else np.float64
    with np.errstate(invalid="ignore", over="ignore"):
        distances = np.abs(one.astype(wide) - other.astype(wide))
    return float(np.max(distances, initial=0, where=np.isfinite(distances)))


def _nudged(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each float moves away from zero by up to two steps. So a whole number keeps its integer part, and 0 stays."""
    if not _is_computed_in(array.dtype):
        return array
    flat = array.flatten()
    parts = flat.view(flat.real.dtype)
    bits = parts.view(f"uint{8 * parts.itemsize}")
    bits += rng.integers(3, size=bits.size, dtype=np.uint8) * (
        (parts != 0) & (abs(parts) < ml_dtypes.finfo(parts.dtype).max / 2)
    )
    return flat.reshape(array.shape)


def _rounded(tolerance: float) -> float:
    return float(f"{tolerance:.1e}")
