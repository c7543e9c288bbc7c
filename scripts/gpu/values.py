"""Arrays of HLO's element types, as xla-aot stores them in .npz files."""

from pathlib import Path
from typing import Any

import numpy as np

DTYPES = {"pred": "?", "f16": "f2", "f32": "f4", "f64": "f8", "c64": "c8", "c128": "c16"} | {
    f"{sign}{8 * size}": f"{kind}{size}" for sign, kind in ("si", "uu") for size in (1, 2, 4, 8)
}


def encode(values: np.ndarray, kind: str) -> np.ndarray:
    """bf16 is rounded to the nearest. f8e4m3fn takes only normal numbers that it holds exactly."""
    if kind in DTYPES:
        return np.asarray(values, DTYPES[kind])
    bits = np.asarray(values, np.float32).view(np.uint32)
    if kind == "bf16":
        return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16).view("V2")
    if kind == "f8e4m3fn":
        return np.asarray(bits >> 24 & 0x80 | (bits >> 20 & 0x7FF) - ((127 - 7) << 3), np.uint8).view("V1")
    raise ValueError(f"cannot make up values of {kind}")


def decode(array: np.ndarray) -> np.ndarray:
    """In double precision."""
    if array.dtype == "V2":
        array = (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.promote_types(array.dtype, np.float64))


def load(path: Path) -> list[np.ndarray]:
    with np.load(path) as arrays:
        return [arrays[key] for key in arrays.files]


def random_argument(parameter: dict[str, Any], spec: dict[str, Any], rng: np.random.Generator) -> np.ndarray:
    """Matrices are scaled by their fan-in and vectors are positive, so that deep networks stay finite."""
    dims, kind = parameter["dims"], parameter["type"]
    if kind[0] in "psu":
        return encode(np.asarray(rng.integers(0, 2 if kind == "pred" else spec.get("int_bound", 4), dims)), kind)
    if len(dims) < 2:
        values = np.asarray(rng.uniform(0.5, 1.5, dims))
    else:
        values = rng.standard_normal(dims, np.float32) / np.float32(max(1, np.prod(dims[:-1])) ** 0.5)
    values = values * spec.get("scale", {}).get(",".join(map(str, dims)), 1)
    return encode(values + 1j * rng.uniform(-1, 1, dims) if kind[0] == "c" else values, kind)


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """In the L2 norm for floats; for other types, the share of elements that differ."""
    got, want = got.ravel(), want.ravel()
    if want.dtype != "V2" and want.dtype.kind not in "fc":
        return float(np.mean(got != want)) if want.size else 0.0
    got, want = decode(got), decode(want)
    differ = (got != want) & ~(np.isnan(got) & np.isnan(want))
    scale = max(float(np.linalg.norm(want[np.isfinite(want)])), 1e-30)
    return float(np.linalg.norm(got[differ] - want[differ])) / scale


def worst_error(got: Path, want: Path) -> float:
    return float(np.max([relative_error(*pair) for pair in zip(load(got), load(want), strict=True)], initial=0))
