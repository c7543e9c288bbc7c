"""Times an encoder that is compiled once for ranges of sizes, beside a static compilation for each of twenty sizes.

Usage, after `cargo build --release`: scripts/peer scripts/benchmark/ranges.py
A Markdown table goes to standard output. The exit status is 1 if a result is wrong or a limit is passed.

The encoder has MiniLM's layers, with its weights bound. Each object is linked with `cc -shared` and called through its
C entry point on dense arrays, so the figures include copying to and from padded memory. The two take turns.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from bench import RELEASE, Compiled, aligned, error, machine, medians
from jax import export

BATCHES, LENGTHS = (1, 16), (8, 512)
SIZES = [
    (1, 9), (1, 23), (1, 67), (1, 130), (1, 301), (2, 11), (2, 97), (2, 449), (3, 37), (3, 161),
    (5, 13), (5, 70), (6, 259), (7, 19), (7, 129), (9, 50), (11, 199), (13, 33), (15, 101), (16, 511),
]  # fmt: skip
VOCABULARY = 1000


def weights(width: int, layers: int) -> dict[str, np.ndarray]:
    shapes: dict[str, tuple[int, ...]] = {"tokens": (VOCABULARY, width), "positions": (LENGTHS[1], width)}
    for layer in range(layers):
        dense = {name: (width, width) for name in ("query", "key", "value", "output")}
        for name, shape in (dense | {"up": (width, 4 * width), "down": (4 * width, width)}).items():
            shapes |= {f"{layer}.{name}": shape, f"{layer}.{name}_bias": shape[1:]}
        shapes |= {f"{layer}.{name}{norm}": (width,) for name in ("scale", "shift") for norm in (1, 2)}
    rng = np.random.default_rng(0)
    scale = {name: shape[0] ** -0.5 if len(shape) > 1 else 0.5 for name, shape in shapes.items()}
    return {name: (rng.normal(size=shape) * scale[name]).astype(np.float32) for name, shape in shapes.items()}


def encoder(params: dict, tokens: jax.Array, mask: jax.Array, *, layers: int, head: int) -> jax.Array:
    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ params[f"{layer}.{name}"] + params[f"{layer}.{name}_bias"]

    def norm(x: jax.Array, number: int) -> jax.Array:
        centred = x - x.mean(-1, keepdims=True)
        scaled = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-6)
        return scaled * params[f"{layer}.scale{number}"] + params[f"{layer}.shift{number}"]

    x = params["tokens"][tokens] + params["positions"][: tokens.shape[1]]
    for layer in range(layers):
        q, k, v = (dense(x, name).reshape(*tokens.shape, -1, head) for name in ("query", "key", "value"))
        scores = jnp.where(mask[:, None, None] > 0, jnp.einsum("bqhd,bkhd->bhqk", q, k) * head**-0.5, -1e9)
        attended = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)
        x = norm(x + dense(attended, "output"), 1)
        x = norm(x + dense(jax.nn.gelu(dense(x, "up")), "down"), 2)
    return x


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default=RELEASE)
    parser.add_argument("--width", type=int, default=384)
    parser.add_argument("--head", type=int, default=32)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--unbound", action="store_true", help="pass the weights in each call")
    parser.add_argument("--size", action="append", help="B,N instead of the twenty sizes")
    parser.add_argument("--max-worst", type=float, default=1.5)
    parser.add_argument("--max-mean", type=float, default=1.2)
    parser.add_argument("--max-compile", type=float, default=20, help="in seconds")
    args = parser.parse_args()

    params = weights(args.width, args.layers)
    model = jax.jit(lambda params, tokens, mask: encoder(params, tokens, mask, layers=args.layers, head=args.head))
    symbolic = jax.ShapeDtypeStruct(export.symbolic_shape("b, n", constraints=[f"n <= {LENGTHS[1]}"]), np.int32)
    given = [params[name] for name in sorted(params)] if args.unbound else []
    ratios, is_right = [], True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "encoder.mlirbc").write_bytes(export.export(model)(params, symbolic, symbolic).mlir_module_serialized)
        np.savez(folder / "weights.npz", *(params[name] for name in sorted(params)))
        command = [args.bin, "compile", str(folder / "encoder.mlirbc")]
        command += [] if args.unbound else ["--bind", str(folder / "weights.npz")]
        ranges = ["--dim=b={}..{}".format(*BATCHES), "--dim=n={}..{}".format(*LENGTHS)]
        ranged = Compiled(command + ranges, folder / "ranged")

        print(f"{machine()}\n\n| b | n | Static (ms) | Ranges (ms) | Ratio |\n|--:|--:|--:|--:|--:|")
        for b, n in [tuple(map(int, size.split(","))) for size in args.size or []] or SIZES:
            rng = np.random.default_rng(n)
            data = [rng.integers(0, VOCABULARY, (b, n), np.int32), (rng.random((b, n)) > 0.1).astype(np.int32)]
            results = [aligned((b, n, args.width), np.dtype(np.float32)) for _ in range(2)]
            with tempfile.TemporaryDirectory() as out:
                static = Compiled([*command, f"--dim=b={b}", f"--dim=n={n}"], Path(out))
            steps = [static.step(given + data, results[:1]), ranged.step(given + data, results[1:], (b, n))]
            times = medians(steps)
            want = np.asarray(model(params, *data))
            if not max(error(result, want) for result in results) < 1e-4:
                print(f"b={b}, n={n}: the result is not JAX's", file=sys.stderr)
                is_right = False
            ratios.append(times[1] / times[0])
            print(f"| {b} | {n} | {times[0] * 1e3:.2f} | {times[1] * 1e3:.2f} | {ratios[-1]:.2f} |", flush=True)

    mean, weight_bytes = statistics.geometric_mean(ratios), sum(array.nbytes for array in params.values())
    print(f"\nWith ranges a call takes {mean:.2f} times as long in the geometric mean, and at worst {max(ratios):.2f}.")
    growth = sum(ranged.file_bytes.values()) / weight_bytes
    print(f"Compiling takes {ranged.seconds:.1f} s, and the artifact is {growth:.3f} times the weights.")
    is_quick = max(ratios) <= args.max_worst and mean <= args.max_mean and ranged.seconds < args.max_compile
    return 0 if is_right and is_quick else 1


if __name__ == "__main__":
    sys.exit(main())
