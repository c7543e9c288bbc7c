"""Runs the CPU modules of JAX's export_back_compat_test_data, compiled and interpreted, with the given xla-aot."""

import importlib
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jax._src.internal_test_util import export_back_compat_test_data as data


def records(name: str, value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(value, dict) and "mlir_module_serialized" in value:
        yield name, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            if not str(key).startswith("__"):
                yield from records(f"{name}.{key}", inner)


def aligned(vectors: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Turns each column to the sign or phase that is expected, which a decomposition leaves open."""
    products = (vectors.conj() * expected).sum(axis=-2, keepdims=True)
    return vectors * np.where(products == 0, 1, np.sign(products))


def comparable(name: str, got: list[np.ndarray], expected: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    if name.startswith("cpu_eigh"):
        # These matrices have repeated eigenvalues, so the vectors are compared through the matrix that they give.
        matrices = [(vectors * values) @ vectors.conj().T for vectors, values in (got, expected)]
        return [(got[1], expected[1]), (matrices[0], matrices[1]), (got[0].conj().T @ got[0], np.eye(len(got[1])))]
    if name.startswith("cpu_svd"):
        got = [aligned(got[0], expected[0]), got[1], aligned(got[2].mT, expected[2].mT).mT]
    if name.startswith("cpu_eig_"):
        # Likewise, with the matrix that the recorded right vectors give.
        (values, left, right), matrix = got, (expected[2] * expected[0]) @ np.linalg.inv(expected[2])
        products = [(matrix @ right, right * values), (matrix.conj().T @ left, left * values.conj())]
        norms = np.linalg.norm([left, right], axis=-2)
        return [(values, expected[0]), *products, (norms, np.ones_like(norms))]
    if name.startswith("cpu_schur"):
        matrices = [vectors @ form @ vectors.conj().T for form, vectors in (got, expected)]
        unitary = (got[1].conj().T @ got[1], np.eye(len(got[1])))
        return [(np.tril(got[0]), np.tril(expected[0])), (matrices[0], matrices[1]), unitary]
    return list(zip(got, expected, strict=True))


def fault(name: str, record: dict[str, Any], flags: list[str]) -> str | None:
    with tempfile.TemporaryDirectory() as scratch:
        module, inputs, outputs = (Path(scratch) / file for file in ("m.mlirbc", "in.npz", "out.npz"))
        module.write_bytes(record["mlir_module_serialized"])
        np.savez(inputs, *record["inputs"])
        given = ["--input", str(inputs)] if record["inputs"] else []
        command = [sys.argv[1], "run", str(module), *given, "--output", str(outputs), *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            return done.stderr.strip().splitlines()[0]
        got = list(np.load(outputs).values())
    expected = [np.asarray(array) for array in record["expected_outputs"]]
    if [(a.dtype, a.shape) for a in got] != [(a.dtype, a.shape) for a in expected]:
        return "the results have other types or shapes"
    for position, (ours, theirs) in enumerate(comparable(name, got, expected)):
        # An array's small elements are rounded as its large ones are.
        tolerance = 100 * np.finfo(ours.dtype).eps if np.issubdtype(ours.dtype, np.inexact) else 0
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        if not np.allclose(ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True):
            return f"array {position} differs by {np.abs(ours - theirs).max()}"
    return None


counts = {"pass": 0, "FAIL": 0}
for file in pkgutil.iter_modules(data.__path__):
    for name, record in records(file.name, vars(importlib.import_module(f"{data.__name__}.{file.name}"))):
        if record["platform"] != "cpu":
            continue
        why = fault(name, record, []) or fault(name, record, ["--interpret"])
        verdict = "pass" if why is None else "FAIL"
        counts[verdict] += 1
        if why:
            print(f"{verdict} {name}: {why}")
print(counts)
sys.exit(counts["FAIL"] > 0)
