"""Writes NAME.mlirbc for each program with symbolic dimensions, and NAME.npz with JAX's results for a few sizes.

Usage: scripts/peer testdata/symbolic/export_symbolic.py
In NAME.npz, `K.in.I` and `K.out.I` are argument and result I for the K-th sizes.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export, lax

# For b=1..6 and n=4..21, which the tests compile; and for a large program, b=2..5 and n=20..400.
SIZES = [(1, 4), (3, 9), (5, 18)]
LARGE_SIZES = [(2, 21), (3, 67), (2, 131), (5, 259), (3, 397)]
Arrays = tuple[Array, ...]
Program = Callable[..., Any]
PROGRAMS: dict[str, tuple[Program, tuple[str, ...]]] = {}


def program(*shapes: str) -> Callable[[Program], Program]:
    """Registers a function of f32 arrays of these shapes, or of s32 arrays where a shape starts with `s32:`."""

    def register(function: Program) -> Program:
        PROGRAMS[function.__name__] = (function, shapes)
        return function

    return register


@program("b, n, 3")
def reductions(x: Array) -> Arrays:
    both = jnp.argmax(x, 1), jnp.argmin(x.reshape(-1))
    return x.sum(1), x.mean((0, 1)), x.max((1, 2)), x.var(0), (x / 2 + 1).prod(1), (x > -2).all(1), *both


@program("b, n", "n, 2")
def movement(x: Array, y: Array) -> Arrays:
    b, n = x.shape
    joined = jnp.concatenate([x, x[:, :2], y.T[:1].repeat(b, 0), x[:, ::2]], 1)
    padded = jnp.pad(x, ((1, b), (n // 2, 3)), constant_values=7), lax.pad(x, 1.0, ((0, 0, 1), (-1, -1, 2)))
    return joined, *padded, x[::-1, ::-1], x[:, 1:-1], x[-1, -3:], jnp.roll(x, 3, 1), jnp.tile(y, (2, b))


@program("b, n, 4", "2*b, 3")
def reshapes(x: Array, y: Array) -> Arrays:
    b, n, _ = x.shape
    rows = x.reshape(b * n, 4) * jnp.arange(b * n)[:, None]
    return rows.reshape(n, b, 2, 2), x.reshape(b, -1), x.reshape(2, -1), x.T.reshape(4 * n, b), y.reshape(b, 6)


@program("b, n", "s32: b", "s32: n")
def indexing(x: Array, rows: Array, columns: Array) -> Arrays:
    b, n = x.shape
    sliced = lax.dynamic_slice(x, (0, rows[0]), (b, 3)), lax.dynamic_slice(x, (rows[0], columns[0]), (1, n - 2))
    updated = [lax.dynamic_update_slice(x, part, (0, columns[1])) for part in (-x[:, :2], -x[:, : n // 2])]
    taken = x[:, columns], x[rows, rows], jnp.take(x, columns, 1, mode="fill", fill_value=9)
    windows = jax.vmap(lambda row, start: lax.dynamic_slice(row, (start,), (n - 1,)))(x, rows)
    return *sliced, *updated, *taken, windows, jnp.take_along_axis(x, rows[:, None] % n, 1)


@program("b, n", "s32: b", "s32: n")
def scatters(x: Array, rows: Array, columns: Array) -> Arrays:
    n = x.shape[1]
    parts = x.at[:, : n - 2].set(1), x.at[:, 1 : n // 2 + 1].mul(x[:, : n // 2]), x.at[rows].add(x)
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
    windows = lax.scatter_add(x[0], rows[:, None], x[:, :3], numbers, mode="drop")
    return *parts, windows, x.at[:, columns].add(x), jax.ops.segment_sum(x[0], columns, 5)


@program("b, n")
def orders(x: Array) -> Arrays:
    top = *lax.top_k(x, 3), *lax.top_k(x, x.shape[1] - 1), *lax.approx_max_k(x, 2)
    return (
        jnp.sort(x),
        jnp.argsort(-x, 0),
        *top,
        jnp.cumsum(x, 1),
        lax.cummax(x, 0, reverse=True),
        jnp.median(x[:, :4], 1),
    )


@program("b, n, n + 1, 2", "3, 3, 2, 2")
def convolutions(x: Array, w: Array) -> Arrays:
    def convolve(x: Array, w: Array, stride: int, padding: str) -> Array:
        return lax.conv_general_dilated(x, w, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def network(x: Array, w: Array) -> Array:
        y = jnp.tanh(convolve(convolve(x, w, 2, "SAME"), w, 1, "SAME"))
        y = lax.reduce_window(y, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return convolve(y, w, 2, "SAME")

    def loss(x: Array, w: Array) -> Array:
        return (convolve(x, w, 1, "SAME") ** 2).mean() + convolve(x, w, 1, "VALID").mean()

    pooled = lax.reduce_window(x, 0.0, lax.add, (1, 3, 3, 1), (1, 3, 4, 1), "SAME")
    whole = lax.reduce_window(x, 0.0, lax.add, (1, x.shape[1], 1, 1), (1, 1, 1, 1), "VALID")
    dx, dw = jax.grad(loss, (0, 1))(x, w)
    return network(x, w), pooled, whole, dx[:, -2:], dw


@program("b, n, 4", "4, 4")
def loops(x: Array, w: Array) -> Arrays:
    def step(state: Array, row: Array) -> Arrays:
        state = jnp.tanh(state @ w + row)
        return state, state.sum(0)

    def scanned(x: Array) -> Arrays:
        return lax.scan(step, jnp.zeros((x.shape[0], 4)), x.swapaxes(0, 1))

    halved = lax.while_loop(lambda y: jnp.abs(y).max() > 0.3, lambda y: y / 2, x)
    chosen = lax.cond(x.sum() > 0, lambda: x.mean(1), lambda: x[:, -1])
    return *scanned(x), jax.grad(lambda x: scanned(x)[1].sum())(x), halved, chosen


@program("b, n, 8", "8, 8")
def attention(x: Array, w: Array) -> Arrays:
    def attend(x: Array, w: Array) -> Array:
        q = (x @ w).reshape(*x.shape[:2], 2, 4) / 4
        return jax.nn.dot_product_attention(q, q[..., ::-1], x.reshape(q.shape), is_causal=True)

    return attend(x, w), jax.grad(lambda w: jnp.sin(attend(x, w)).mean())(w)


@program("b, n")
def randomness(x: Array) -> Arrays:
    b, n = x.shape
    key, fast = jax.random.key(3), jax.random.key(3, impl="rbg")
    drawn = jax.random.normal(key, x.shape), jax.random.bits(fast, (n, 2)), jax.random.randint(key, (n, b), 0, n)
    return *drawn, jax.random.categorical(key, x), jnp.eye(n, b), jnp.linspace(0, 1, 5) * (-(-n // 3) + (2 - n) % 4)


@program("b, n, 3")
def linear_algebra(x: Array) -> Arrays:
    n = x.shape[1]
    gram = x @ x.mT / 4 + jnp.eye(n)
    q, r = jnp.linalg.qr(x)
    solved = jnp.linalg.solve(gram, x), jnp.linalg.slogdet(gram)[1], jnp.linalg.cholesky(gram)[:, -1]
    return *solved, q, r, jnp.linalg.eigvalsh(x.mT @ x), jnp.abs(jnp.fft.rfft(x))


@program("b, b")
def eigenvalues(x: Array) -> Array:
    return jnp.linalg.eigvalsh(x + x.T)


@program("b, b", "n, 3, 3")
def general_matrices(x: Array, batch: Array) -> Arrays:
    _, r, order = lax.linalg.qr(x, pivoting=True)
    values = jnp.sort(jnp.linalg.eigvals(x).real), jnp.sort(jnp.diagonal(lax.linalg.schur(batch)[0], 0, 1, 2))
    return *values, r, order, *lax.linalg.tridiagonal(x), *lax.linalg.hessenberg(batch)


@program("24, n", "b, n + 30, 8", "n, 8, 16")
def traps(tall: Array, x: Array, kernel: Array) -> Arrays:
    """Padding must not become a pivot, nor a tap that picks up a NaN."""
    x, numbers = x.at[:, 25].set(jnp.nan), ("NWC", "WIO", "NWC")
    pairs = (x, kernel), (x[..., :1], kernel[:, :1, :1])
    filtered = (lax.conv_general_dilated(*pair, (1,), "VALID", dimension_numbers=numbers)[..., 0] for pair in pairs)
    return *lax.linalg.lu(tall), *filtered


@program("b, n")
def remainders(x: Array) -> Arrays:
    b, n = x.shape
    halved = lax.reduce_window(x, 0.0, lax.add, (1, 3), (1, 2), "SAME")
    return jnp.pad(x, ((0, 0), (0, -(-n // 8) * 8 - n))), jnp.pad(x.ravel(), (0, -b * n % 8)), jnp.roll(x, 1), halved


@program("b, n")
def donation(x: Array) -> Array:
    """The module computes the result's sizes in a way that hides their being the argument's."""
    return jnp.roll(x, (3, 1), (0, 1))


@program("b, n")
def combiners(x: Array) -> Arrays:
    """JAX passes the dimensions to the functions that these call."""
    greater = lax.reduce_window(x, -9.0, lambda a, b: jnp.where(a > b, a, b), (1, 2), (1, 1), "SAME")
    return greater, lax.reduce(x, 0.0, jnp.hypot, (0, 1))


def expanded(x: Array, width: int) -> Array:
    """A sequence of vectors for each row. Small arguments and results keep the files of large programs small."""
    return jnp.sin(x[..., None] * jnp.arange(1, width + 1) * 3)


def matrix(rows: int, columns: int) -> Array:
    return jnp.cos(jnp.arange(rows)[:, None] * 0.7 + jnp.arange(columns) ** 1.1) / rows


@program("b, n")
def large_encoder(x: Array) -> Arrays:
    h, shape = expanded(x, 48), (*x.shape, 3, 16)
    q, k, v = ((h @ matrix(48, 48 + shift)[:, shift:] * 4).reshape(shape) for shift in range(3))
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k), where=x[:, None, None] > -0.8)
    h = h + jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(h.shape)
    h = (h - h.mean(-1, keepdims=True)) * lax.rsqrt(h.var(-1, keepdims=True))
    flat = jnp.tanh(h.reshape(-1, 48) @ matrix(48, 70)) @ matrix(70, 40)
    return (flat.reshape(*x.shape, 40) * h[..., :40]).sum(-1), jnp.tanh(h @ matrix(48, 33)).mean(1)


@program("b, n")
def large_guards(x: Array) -> Arrays:
    """PyTorch's softmax, for one head of a few queries over a long cache. Some queries see no key."""
    cache = expanded(jnp.concatenate([x[0], x[1], -x[0]]), 16)
    seen = jnp.arange(cache.shape[0]) < (jnp.arange(16)[:, None] - 2) * x.shape[1] // 4
    scores = jnp.where(seen, matrix(16, 16) @ cache.T * 16, -jnp.inf)
    weights = jnp.where((scores == -jnp.inf).all(-1, keepdims=True), 0, jax.nn.softmax(scores))
    return (weights @ jnp.cos(cache),)


@program("b, n")
def large_products(x: Array) -> Arrays:
    h = expanded(x, 35)
    gram = jnp.einsum("bid,bjd->bij", h, jnp.cos(h))
    turned = lax.optimization_barrier(jnp.tanh(gram).mT + x[:, None])
    over_rows = jnp.einsum("bnd,bne->de", h, jnp.exp(h)) / x.size
    columns_first = jnp.einsum("bin,bnd->bdi", turned, h) / x.shape[1]
    image = lax.conv_general_dilated(
        h, matrix(105, 20).reshape(3, 35, 20), (2,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")
    )
    return over_rows[::5], jnp.abs(columns_first).max(1), (gram * turned).mean((1, 2)), jnp.sin(image).sum(-1)


@program("b, n")
def large_gradients(x: Array) -> Arrays:
    """The first sums with a scatter, and the second with a window as large as the image."""

    def embedded(table: Array) -> Array:
        return jnp.sin(table[(x * 12 + 12.0001).astype(np.int32)] @ matrix(40, 36) * 40).mean()

    def convolved(kernel: Array, stride: int) -> Array:
        image = expanded(expanded(x, 5), 8)
        numbers = ("NHWC", "HWIO", "NHWC")
        return jnp.sin(
            lax.conv_general_dilated(image, kernel, (1, stride), [(1, 1)] * 2, dimension_numbers=numbers)
        ).mean()

    kernel = matrix(72, 12).reshape(3, 3, 8, 12) * 20
    filters = (jax.grad(convolved)(kernel, stride)[:, :, ::4] * 100 for stride in (1, 2))
    return jax.grad(embedded)(matrix(24, 40) * 24)[:, ::8] * 100, *filters, expanded(x, 9).mean((0, 1))


@program("b, n")
def large_orders(x: Array) -> Arrays:
    order, rows = x.shape[1] // 6 + 1, expanded(x, 8)
    square = rows[:, :order] @ rows[:, :order].mT / 8 + jnp.eye(order)
    solved = jnp.linalg.solve(square, rows[:, :order, :1]), jnp.linalg.cholesky(square)[:, -1]
    lines = jnp.cumsum(x, 1), jnp.cumsum(rows, 1)[..., 0], jnp.abs(jnp.fft.rfft(rows)).sum(-1)
    return jnp.argsort(x), jnp.sort(rows)[..., 2], *lax.top_k(x, 3), *lines, *solved


@program("b, n")
def large_images(x: Array) -> Arrays:
    """Convolutions that are large enough for Winograd's algorithm. A sort needs all of its operand's padding."""
    kernel, numbers = matrix(288, 32).reshape(3, 3, 32, 32), ("NHWC", "HWIO", "NHWC")
    height = x.shape[1] // 8 + 4
    tall = expanded(jnp.take(x, jnp.arange(height), 1), 20 * 32).reshape(-1, height, 20, 32)
    tall = jnp.where(jnp.arange(height)[:, None, None] < height, tall, 1e9)
    square = expanded(jnp.take(x, jnp.arange(18), 1), 18 * 32).reshape(-1, 18, 18, 32)
    tall, square = (
        lax.conv_general_dilated(it, kernel, (1, 1), "VALID", dimension_numbers=numbers) for it in (tall, square)
    )
    return jnp.sort(tall, 1)[:, :, ::6, ::8], square[:, ::3, ::3, ::8]


def write(name: str, folder: Path, sizes: list[tuple[int, int]]) -> None:
    function, shapes = PROGRAMS[name]
    types = [np.int32 if shape.startswith("s32:") else np.float32 for shape in shapes]
    shapes = tuple(shape.removeprefix("s32:") for shape in shapes)
    constraints = ["n >= 4"] if any("n" in shape for shape in shapes) else []
    scope = export.SymbolicScope(constraints + (["n <= 24"] if function is traps else []))
    symbolic = [jax.ShapeDtypeStruct(export.symbolic_shape(s, scope=scope), t) for s, t in zip(shapes, types)]
    jitted = jax.jit(function, donate_argnums=(0,) if function is donation else ())
    # JAX does not promise that pivoted QR will keep its form.
    exporter = export.export(jitted, disabled_checks=[export.DisabledSafetyCheck.custom_call("lapack_sgeqp3_ffi")])
    (folder / f"{name}.mlirbc").write_bytes(exporter(*symbolic).mlir_module_serialized)

    rng = np.random.default_rng(0)
    arrays: dict[str, Any] = {}
    for case, (b, n) in enumerate(sizes):
        dims = [eval(f"({shape},)", {"b": b, "n": n}) for shape in shapes]
        # Indices go out of range at both ends. No two floats are equal, so sorting has no ties.
        drawn = [
            rng.integers(-2, n + 3, d) if t == np.int32 else rng.permutation(np.prod(d)).reshape(d) / np.prod(d) * 2 - 1
            for d, t in zip(dims, types)
        ]
        arguments = [array.astype(t) for array, t in zip(drawn, types)]
        results = jax.tree.leaves(jax.jit(function)(*arguments))
        arrays |= {f"{case}.in.{i}": array for i, array in enumerate(arguments)}
        arrays |= {f"{case}.out.{i}": np.asarray(array) for i, array in enumerate(results)}
    np.savez_compressed(folder / f"{name}.npz", **arrays)


if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)
    for name in sys.argv[1:] or PROGRAMS:
        write(name, Path(__file__).parent, LARGE_SIZES if name.startswith("large") else SIZES)
