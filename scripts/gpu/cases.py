"""The check's own cases, each with its inputs and NumPy's results.

Factors are whole numbers, so that a sum is exact in any order and every bit of a product can be compared. One side
has as many bits as its type holds. For TF32 they also have noise that rounding to the nearest removes, and that
truncating or not rounding does not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import modules
import numpy as np
from values import decode, encode, relative_error

FULL_PRECISION = "--matmul-precision=highest"
Arrays = list[np.ndarray]


@dataclass(frozen=True)
class Factors:
    kind: str
    result: str
    bits: int
    scale: float = 1
    noise: float = 0
    options: tuple[str, ...] = ()


FACTORS = {
    "tf32": Factors("f32", "f32", 11, noise=2**-13),
    "bf16": Factors("bf16", "bf16", 8),
    "f16": Factors("f16", "f16", 11, scale=2**-10),
    "f16_denormal": Factors("f16", "f16", 4, scale=2**-24),
    "f8": Factors("f8e4m3fn", "f32", 4),
    "s8": Factors("s8", "s32", 7),
    "f32": Factors("f32", "f32", 13, options=(FULL_PRECISION,)),
    "f64": Factors("f64", "f64", 30),
}
ON_TENSOR_CORES = ("tf32", "bf16", "f16", "f16_denormal", "s8")
ON_HOPPER = ("tf32", "bf16", "f16", "f16_denormal", "f8")
# Sizes and the operands' dimensions. TMA needs rows of a multiple of 16 bytes, which only the last lacks.
SMALL_PRODUCTS = [
    *(({"m": 144, "n": 80, "k": 272}, lhs, rhs) for lhs in ("mk", "km") for rhs in ("nk", "kn")),
    ({"m": 64, "n": 64, "k": 2048}, "mk", "nk"),
    ({"b": 3, "m": 96, "n": 80, "k": 128}, "bmk", "bnk"),
    ({"m": 133, "n": 71, "k": 203}, "mk", "kn"),
]
# The last has more tiles than a GPU has multiprocessors.
LARGE_PRODUCTS = [({"m": 1024, "n": 1024, "k": 1024}, "mk", "kn"), ({"m": 2576, "n": 2448, "k": 528}, "mk", "nk")]
# Heads, queries, keys and features, and whether the mask is causal.
SMALL_ATTENTIONS = [((2, 136, 200, 64), False), ((1, 256, 256, 64), True)]
LARGE_ATTENTIONS = [((12, 1024, 1024, 64), True), ((8, 520, 2056, 128), False)]
# In the relative L2 norm: four roundings of the type. Each of a row's elements is held to ten times that.
ATTENTION_TOLERANCES = {"bf16": 4 * 2**-8, "f16": 4 * 2**-11, "f32": 4 * 2**-11}


@dataclass(frozen=True)
class Case:
    name: str
    text: str
    # The inputs as they are stored, and the results.
    arrays: Callable[[np.random.Generator], tuple[Arrays, Arrays]]
    # The type of the results.
    result: str
    tolerance: float = 0
    options: tuple[str, ...] = ()
    # What the PTX must have, or else the case does not test what it is for.
    instruction: str = ""

    def mismatch(self, got: np.ndarray, want: np.ndarray) -> str | None:
        got, want = decode(got), decode(encode(want, self.result))
        if got.shape != want.shape:
            return f"a result has the sizes {got.shape}, not {want.shape}"
        wrong = ~(np.abs(got - want) <= 10 * self.tolerance * np.abs(want).max(axis=-1, keepdims=True).clip(rms(want)))
        if wrong.any():
            first = tuple(map(int, np.argwhere(wrong)[0]))
            return f"{wrong.sum()} of {wrong.size} elements differ; that at {first} is {got[first]}, not {want[first]}"
        error = relative_error(got, want)
        return None if error <= self.tolerance else f"it differs by {error:.2g}, more than {self.tolerance:.2g}"


def rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(array))))


def factors_of(spec: Factors, shapes: list[list[int]], rng: np.random.Generator) -> tuple[Arrays, Arrays]:
    """As they are stored, and as they are multiplied. The first has all of its bits."""
    magnitudes = [rng.integers(2 ** (spec.bits - 1) + 1, 2**spec.bits, shapes[0]), rng.integers(1, 3, shapes[1])]
    exact = [it * rng.choice([-1.0, 1.0], it.shape) * scale for it, scale in zip(magnitudes, (spec.scale, 1))]
    return [encode(it * (1 + spec.noise * rng.uniform(-1, 1, it.shape)), spec.kind) for it in exact], exact


def product(label: str, sizes: dict[str, int], lhs: str, rhs: str, instruction: str) -> Case:
    spec = FACTORS[label]
    # Which side has all its bits changes with the layout.
    order = slice(None, None, 1 if rhs.endswith("nk") == lhs.endswith("mk") else -1)

    def arrays(rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        shapes = [[sizes[dim] for dim in side] for side in (lhs, rhs)]
        stored, exact = (pair[order] for pair in factors_of(spec, shapes[order], rng))
        return stored, [np.einsum(f"{lhs},{rhs}->{lhs[:-2]}mn", *exact, optimize=True)]

    name = f"{label}_{lhs}_{rhs}_{'x'.join(map(str, sizes.values()))}"
    text = modules.product(spec.kind, spec.result, sizes, lhs, rhs)
    return Case(name, text, arrays, spec.result, options=spec.options, instruction=instruction)


def convolution(label: str, instruction: str) -> Case:
    spec, side, channels = FACTORS[label], 9, 24

    def arrays(rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        stored, (x, w) = factors_of(spec, [[2, side, side, channels], [3, 3, channels, channels]], rng)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
        return stored, [np.einsum("byxiuv,uvio->byxo", windows, w)]

    text = modules.convolution(spec.kind, spec.result, side, channels)
    return Case(f"{label}_convolution", text, arrays, spec.result, options=spec.options, instruction=instruction)


def attention(kind: str, sizes: tuple[int, int, int, int], is_causal: bool, gradient: bool, instruction: str) -> Case:
    heads, queries, keys, features = sizes

    def arrays(rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        stored = [encode(rng.standard_normal((heads, n, features)), kind) for n in (queries, keys, keys, queries)]
        q, k, v, do = map(decode, stored)
        s = q @ k.swapaxes(1, 2) * modules.ATTENTION_SCALE
        s = np.where(np.tri(queries, keys, dtype=bool) | (not is_causal), s, -np.inf)
        p = np.exp(s - s.max(axis=2, keepdims=True))
        p /= p.sum(axis=2, keepdims=True)
        if not gradient:
            return stored[:3], [p @ v]
        dp = do @ v.swapaxes(1, 2)
        ds = p * (dp - (p * dp).sum(axis=2, keepdims=True)) * modules.ATTENTION_SCALE
        return stored, [p @ v, ds @ k, ds.swapaxes(1, 2) @ q, p.swapaxes(1, 2) @ do]

    name = f"{kind}_{'causal_' * is_causal}attention{'_gradient' * gradient}_{'x'.join(map(str, sizes))}"
    text = modules.attention(kind, sizes, is_causal, gradient)
    return Case(name, text, arrays, kind, ATTENTION_TOLERANCES[kind], instruction=instruction)


def f16_arithmetic() -> Case:
    """f16 keeps its denormals, though f32 flushes them."""

    def arrays(rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        x, y = encode(rng.integers(-2000, 2000, 4096) * 2.0**-24, "f16"), encode(rng.uniform(-2, 2, 4096), "f16")
        return [x, y], [x * y + x]

    parameters = [f"{name} = f16[4096] parameter({number})" for number, name in enumerate("xy")]
    text = modules.module(*parameters, "p = f16[4096] multiply(x, y)", "z = f16[4096] add(p, x)")
    return Case("f16_denormal_arithmetic", text, arrays, "f16")


def chain(instruction: str = "") -> Case:
    def arrays(rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        m, n, k = modules.CHAIN_SIZES
        stored, (x, w) = factors_of(FACTORS["bf16"], [[m, k], [k, n]], rng)
        h = x @ w
        return stored, [h[::-1, ::-1] + h.sum(axis=0) * (np.arange(n) % 3 - 1)]

    return Case("chain", modules.chain(), arrays, "f32", instruction=instruction)


def fibonacci(elements: int, trips: int) -> Case:
    def arrays(rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        first = x = y = rng.integers(-(2**31), 2**31, elements, np.int32)
        for _ in range(trips):
            x, y = y, (x + y)[::-1]
        return [first], [y]

    return Case(f"fibonacci_{elements}", modules.fibonacci(elements, trips), arrays, "s32")


def common_cases(has_tensor_cores: bool, is_small: bool) -> list[Case]:
    """For what every architecture gets by default."""
    mma, cases = "mma.sync" * has_tensor_cores, [f16_arithmetic(), chain(), fibonacci(40_000, 9)]
    for label in FACTORS if has_tensor_cores else list(FACTORS)[1:]:
        of_type = partial(product, label, instruction=mma * (label in ON_TENSOR_CORES))
        cases += [of_type(*layout) for layout in SMALL_PRODUCTS + LARGE_PRODUCTS * (not is_small)]
        cases.append(convolution(label, mma * (label in ON_TENSOR_CORES)))
    for sizes, is_causal in SMALL_ATTENTIONS + LARGE_ATTENTIONS * (not is_small):
        for kind in ATTENTION_TOLERANCES:
            cases += [attention(kind, sizes, is_causal, gradient, mma) for gradient in (False, True)]
    return cases + [fibonacci(1 << 22, 300)] * (not is_small)


def hopper_cases(is_small: bool) -> list[Case]:
    cases = [chain("wgmma")]
    for layout in SMALL_PRODUCTS[:-1] + LARGE_PRODUCTS * (not is_small):
        cases += [product(label, *layout, "wgmma") for label in ON_HOPPER]
    for sizes, is_causal in SMALL_ATTENTIONS + LARGE_ATTENTIONS * (not is_small):
        for kind in ATTENTION_TOLERANCES:
            cases += [attention(kind, sizes, is_causal, gradient, "wgmma") for gradient in (False, True)]
    return cases
