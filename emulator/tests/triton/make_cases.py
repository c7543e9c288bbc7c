#!/usr/bin/env python3
"""Writes cases.zip: the PTX that Triton makes of triton_kernels.py, how to launch it, and NumPy's results. It needs no GPU.

    pip install triton==3.9.0 numpy ml_dtypes

Each case is NAME.ptx and NAME.json. Inputs follow a rule that case.rs repeats, and results are in results/.
"""

import hashlib
import json
import math
import os
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import triton
import triton_kernels
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST, TMA_TF32
from triton.experimental.gluon import GluonASTSource
from triton.experimental.gluon.language import NVMMASharedLayout, SharedLinearLayout

TRITON = "3.9.0"
TYPES = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "i8": np.int8,
    "i32": np.int32,
}
# Every type holds these exactly, and f32 their sums of products in any order.
INTEGERS = np.arange(-7, 8)
# No tile divides these.
M, N, K = 144, 272, 208


@dataclass
class Array:
    """An argument. Its element at row-major index i is palette[mix(seed, i) % len(palette)]."""

    type: str
    shape: tuple[int, ...]
    seed: int
    column_major: bool = False
    # Added to the bits of each f32, below the last bit of TF32.
    noise: int = 0
    # With a box, the kernel gets a tensor map. Only Gluon's kernels name the swizzle.
    box: tuple[int, ...] | None = None
    swizzle: int | None = None
    round_to_tf32: bool = False

    def values(self) -> np.ndarray:
        mixed = (np.arange(math.prod(self.shape), dtype=np.uint32) + np.uint32(self.seed << 24)) * np.uint32(0x9E3779B1)
        mixed = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B)
        return INTEGERS[(mixed >> 16) % len(INTEGERS)].reshape(self.shape).astype(np.float64)

    def size(self) -> int:
        return np.dtype(TYPES[self.type]).itemsize

    def stored(self, sizes: tuple[int, ...]) -> list[int]:
        return list(sizes[::-1] if self.column_major else sizes)

    def signature(self) -> str:
        if self.box is None:
            return f"*{self.type}"
        layout = "" if self.swizzle is None else f",{NVMMASharedLayout(self.swizzle, 8 * self.size(), len(self.box))!r}"
        return f"tensordesc<{self.type}{self.stored(self.box)}{layout}>"

    def describe(self, maps: Iterator[dict[str, Any]]) -> dict[str, Any]:
        """Follows Triton's launcher, which passes a tensor map and then the array's sizes and strides."""
        bits = INTEGERS.astype(TYPES[self.type]).view(f"u{self.size()}").astype(np.int64)
        described: dict[str, Any] = {
            "size": self.size(),
            "count": math.prod(self.shape),
            "seed": self.seed,
            "palette": np.where(INTEGERS == 0, bits, bits + self.noise).tolist(),
            "column_length": self.shape[0] if self.column_major else 1,
        }
        if self.box is not None:
            meta, shape = next(maps), self.stored(self.shape)
            strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            described["map"] = {
                "data_type": TMA_TF32 if self.round_to_tf32 else TMA_DTYPE_DEVICE_TO_HOST[meta["elem_type"]],
                "swizzle": meta["swizzle"],
                "dims": shape[::-1],
                "strides": [stride * self.size() for stride in strides[-2::-1]],
                "box_dims": meta["block_size"][::-1],
                "scalars": [list(struct.pack("<i", n)) for n in shape] + [list(struct.pack("<q", n)) for n in strides],
            }
        return described


@dataclass
class Case:
    """A launch. The last array is the result, and the others must not change."""

    name: str
    kernel: Any
    arrays: list[Array]
    constants: dict[str, Any]
    expected: np.ndarray
    grid: tuple[int, int] = (1, 1)
    arch: int = 90
    tolerance: float = 0
    options: dict[str, int] = field(default_factory=dict)


def product(
    kernel: Any,
    types: str,
    majors: str,
    tile: tuple[int, int, int],
    *,
    arch: int = 90,
    warps: int = 4,
    stages: int = 3,
    swizzles: tuple[int, int] | None = None,
    registers: bool = False,
    sums: str = "fp32",
    noise: int = 0,
    round_to_tf32: bool = False,
) -> Case:
    """A matrix product. `majors` has the dimensions that are contiguous in A and in B."""
    (bm, bn, bk), names = tile, types.split("_")
    a = Array(names[0], (M, K), 1, majors[0] == "m", noise, round_to_tf32=round_to_tf32)
    b = Array(names[-1], (K, N), 2, majors[1] == "k", noise, round_to_tf32=round_to_tf32)
    c = Array("i32" if types == "i8" else sums, (M, N), 3)
    constants = {"M": M, "N": N, "K": K, "BM": bm, "BN": bn, "BK": bk}
    constants |= {"TA": a.column_major, "TB": b.column_major, "RS": registers}
    name = f"{kernel.__name__}_sm{arch}_{types}_{majors}_{bm}x{bn}x{bk}"
    name = name if sums == "fp32" else f"{sums}_sums"
    options = {"num_warps": warps, "num_stages": stages}
    if kernel is not triton_kernels.gemm:
        a.box, b.box, c.box = (bm, bk), (bk, bn), (bm, bn)
    if swizzles:
        a.swizzle, b.swizzle, c.swizzle = *swizzles, min(128, 4 * bn)
        name += f"_swizzle{a.swizzle}_{b.swizzle}" + "_rs" * registers
        options["maxnreg"] = 168
    grid = (math.ceil(M / bm), math.ceil(N / bn))
    return Case(name, kernel, [a, b, c], constants, a.values() @ b.values(), grid, arch, options=options)


def products() -> Iterator[Case]:
    gemm, tma, specialized = triton_kernels.gemm, triton_kernels.tma_gemm, triton_kernels.specialized_gemm
    # Tensor cores drop the low 13 bits of an f32, where TMA rounds them.
    yield product(gemm, "fp16", "kn", (64, 64, 32), arch=80)
    yield product(gemm, "bf16", "mk", (64, 64, 32), arch=80)
    yield product(gemm, "fp32", "kn", (64, 32, 16), arch=80, noise=0x1FFF)
    yield product(gemm, "i8", "kk", (64, 64, 64), arch=80)
    yield product(gemm, "fp16", "kn", (64, 64, 32))
    yield product(gemm, "bf16", "mk", (64, 32, 16), stages=1)
    yield product(gemm, "fp32", "kk", (64, 64, 32), noise=0x1FFF)
    yield product(tma, "bf16", "kn", (128, 256, 64), warps=8)
    yield product(tma, "fp16", "mk", (128, 128, 32), warps=8)
    yield product(tma, "fp32", "kk", (64, 128, 32), noise=-0xFFF, round_to_tf32=True)
    yield product(tma, "fp8e4nv", "kk", (64, 128, 128))
    yield product(tma, "fp8e5_fp8e4nv", "kk", (64, 64, 64))
    yield product(tma, "fp8e4nv_fp8e5", "kk", (64, 64, 32))
    yield product(tma, "i8", "kk", (64, 64, 64))
    yield product(tma, "fp16", "kk", (64, 64, 16), sums="fp16")
    for swizzle in (32, 64, 128):
        yield product(specialized, "bf16", "kk", (64, 64, 64), swizzles=(swizzle, swizzle))
        yield product(specialized, "fp16", "mn", (128, 128, 32), warps=8, swizzles=(swizzle, swizzle))
    yield product(specialized, "bf16", "kn", (128, 256, 32), warps=8, swizzles=(64, 128))
    for types, bk in (("bf16", 32), ("fp32", 16), ("fp8e4nv", 64), ("i8", 64)):
        yield product(specialized, types, "kk", (64, 64, bk), swizzles=(64, 32), registers=True)


def unswizzled() -> Iterator[Case]:
    """Core matrices of 8 by 8 elements, with no swizzle. A layout gives the row and column of each bit of an offset."""
    a, b, c = Array("fp16", (64, 32), 1), Array("fp16", (64, 32), 2), Array("fp32", (64, 64), 3)
    rows, ks = [[1 << bit, 0] for bit in range(6)], [[0, 1 << bit] for bit in range(5)]
    for major, core in (("k", ks[:3] + rows[:3]), ("mn", rows[:3] + ks[:3])):
        constants = {"M": 64, "K": 32, "LAYOUT": SharedLinearLayout(core + rows[3:] + ks[3:])}
        yield Case(
            f"unswizzled_{major}", triton_kernels.core_matrix_product, [a, b, c], constants, a.values() @ b.values().T
        )


def boxes() -> Iterator[Case]:
    """Loads that start before the array and end after it, and stores that end after it."""
    for type, shape, box, start in (
        ("fp32", (100,), (64,), (48,)),
        ("fp16", (13, 24), (16, 32), (-2, -8)),
        ("i8", (3, 7, 48), (4, 8, 32), (-1, 2, 32)),
        ("bf16", (3, 2, 9, 72), (2, 2, 8, 64), (2, -1, 3, 16)),
        ("fp32", (2, 3, 2, 5, 12), (2, 2, 2, 4, 4), (1, 2, -1, 3, 4)),
    ):
        mapped, flat = Array(type, shape, 4, box=box), Array(type, box, 5)
        padded = np.pad(mapped.values(), [(size, size) for size in box])
        window = tuple(slice(first + size, first + 2 * size) for first, size in zip(start, box))
        constants = {"START": start, "SIZE": math.prod(box)}
        yield Case(
            f"tma_window_rank{len(box)}", triton_kernels.tma_window, [mapped, flat], constants, padded[window].copy()
        )
        inside = tuple(max(first, 0) for first in start)
        padded[tuple(slice(first + size, first + 2 * size) for first, size in zip(inside, box))] = flat.values()
        pasted = padded[tuple(slice(size, -size) for size in box)]
        yield Case(
            f"tma_paste_rank{len(box)}", triton_kernels.tma_paste, [flat, mapped], constants | {"START": inside}, pasted
        )


def attention() -> Case:
    heads, queries, keys, features, scale = 2, 72, 200, 64, 1 / 64
    q, out = (Array("fp16", (heads, queries, features), seed, box=(1, 64, features)) for seed in (6, 7))
    k, v = (Array("fp16", (heads, keys, features), seed, box=(1, 64, features)) for seed in (8, 9))
    weights = np.exp(q.values() @ k.values().mT * scale)
    expected = (weights / weights.sum(2, keepdims=True) @ v.values()).astype(np.float16)
    # A weight and a result are each rounded to f16, and no value is over 7.
    tolerance = 7 * 2 * 2.0**-11
    constants = {"KEYS": keys, "SCALE": scale}
    return Case(
        "attention", triton_kernels.attention, [q, k, v, out], constants, expected, (2, heads), tolerance=tolerance
    )


def files_of(case: Case) -> dict[str, bytes]:
    names = case.kernel.arg_names
    constants = {name: case.constants[name] for name in names[len(case.arrays) :]}
    signature = dict(zip(names, (array.signature() for array in case.arrays))) | dict.fromkeys(constants, "constexpr")
    aligned = {(index,): [["tt.divisibility", 16]] for index, array in enumerate(case.arrays) if array.box is None}
    source = GluonASTSource if case.kernel.is_gluon() else triton.compiler.ASTSource
    compiled = triton.compile(
        source(case.kernel, signature, constants, aligned), GPUTarget("cuda", case.arch, 32), case.options
    )
    lines = (" ".join(re.sub("//.*", "", line).split()) for line in compiled.asm["ptx"].splitlines())
    result = case.expected.astype(TYPES[case.arrays[-1].type]).tobytes()
    result_name = f"results/{hashlib.sha256(result).hexdigest()[:12]}"
    maps = iter(compiled.metadata.tensordesc_meta or [])
    launch = {
        "kernel": compiled.metadata.name,
        "grid": [*case.grid, 1],
        "threads": 32 * compiled.metadata.num_warps,
        "shared_bytes": compiled.metadata.shared,
        "arrays": [array.describe(maps) for array in case.arrays],
        "result": result_name,
        "f16_tolerance": case.tolerance or None,
    }
    return {
        f"{case.name}.ptx": "".join(f"{line}\n" for line in lines if line).encode(),
        f"{case.name}.json": json.dumps(launch).encode(),
        result_name: result,
    }


def main() -> None:
    if triton.__version__ != TRITON:
        raise SystemExit(f"this needs Triton {TRITON}, not {triton.__version__}")
    os.environ.update(TRITON_DISABLE_LINE_INFO="1", TRITON_DEFAULT_FP_FUSION="1")
    cases = [*products(), *unswizzled(), *boxes(), attention()]
    files = {"names.json": json.dumps([case.name for case in cases]).encode()}
    for case in cases:
        print(case.name)
        files |= files_of(case)
    with zipfile.ZipFile(Path(__file__).with_name("cases.zip"), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    main()
