"""Writes the benchmark workloads as HLO text.

Usage: scripts/peer scripts/benchmark/export_workloads.py OUT_DIR
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxlib import _hlo

Tree = Any


class Workload(NamedTuple):
    jitted: Any
    args: tuple[Tree, ...]
    #: Its entry in workloads.json.
    spec: dict[str, Any]


WORKLOADS: dict[str, Workload] = {}


def arr(*dims: int, dtype: Any = jnp.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(dims, dtype)


def ints(*dims: int) -> jax.ShapeDtypeStruct:
    return arr(*dims, dtype=jnp.int32)


def export(group: str, name: str, f: Callable, *args: Tree, donate: tuple[int, ...] = (), **extra: Any) -> None:
    WORKLOADS[name] = Workload(jax.jit(f, donate_argnums=donate), args, {"group": group, **extra})


def layer_norm(x: jax.Array, p: Tree) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * p[0] + p[1]


def attend(q: jax.Array, k: jax.Array, v: jax.Array, mask: Any = True) -> jax.Array:
    scores = jnp.einsum("...qhd,...khd->...hqk", q, k).astype(jnp.float32) / q.shape[-1] ** 0.5
    weights = jax.nn.softmax(jnp.where(mask, scores, -1e30)).astype(v.dtype)
    return jnp.einsum("...hqk,...khd->...qhd", weights, v)


def block_params(d: int) -> Tree:
    dense = lambda i, o: (arr(i, o), arr(o))
    return {"n1": (arr(d), arr(d)), "n2": (arr(d), arr(d)), "q": dense(d, d), "k": dense(d, d),
            "v": dense(d, d), "o": dense(d, d), "up": dense(d, 4 * d), "down": dense(4 * d, d)}  # fmt: skip


def block(x: jax.Array, p: Tree, heads: int, mask: Any = True) -> jax.Array:
    dense = lambda y, name: y @ p[name][0] + p[name][1]
    h = layer_norm(x, p["n1"])
    q, k, v = (dense(h, n).reshape(*h.shape[:-1], heads, -1) for n in "qkv")
    x = x + dense(attend(q, k, v, mask).reshape(x.shape), "o")
    return x + dense(jax.nn.gelu(dense(layer_norm(x, p["n2"]), "up")), "down")


def language_model(p: Tree, tokens: jax.Array, heads: int, causal: bool) -> jax.Array:
    n = tokens.shape[-1]
    x = p["embed"][tokens] * 100 + p["position"]
    for layer in p["layers"]:
        x = block(x, layer, heads, jnp.tril(jnp.ones((n, n), bool)) if causal else True)
    return layer_norm(x, p["norm"])


def model_params(vocab: int, n: int, d: int, layers: int) -> Tree:
    return {
        "embed": arr(vocab, d),
        "position": arr(n, d),
        "norm": (arr(d), arr(d)),
        "layers": [block_params(d)] * layers,
    }


def conv(x: jax.Array, w: jax.Array, stride: int = 1, groups: int = 1) -> jax.Array:
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", dimension_numbers=numbers, feature_group_count=groups)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def train_step(loss: Callable) -> Callable:
    """An Adam-style update. The moments are results too, so the gradients are checked directly."""

    def step(p: Tree, m: Tree, v: Tree, *batch: jax.Array) -> Tree:
        value, g = jax.value_and_grad(loss)(p, *batch)
        m = jax.tree.map(lambda m, g: 0.01 * m + g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * jnp.abs(v) + 0.001 * g * g, v, g)
        return jax.tree.map(lambda p, m, v: p - 1e-4 * m / (jnp.sqrt(v) + 1e-2), p, m, v), m, v, value

    return step


def llama_decode(name: str, dtype: Any) -> None:
    d, hidden, heads, context, layers, vocab = 576, 1536, 9, 512, 30, 32000
    a = lambda *dims: arr(*dims, dtype=dtype)
    layer = {
        "n1": a(d),
        "n2": a(d),
        **{n: a(d, d) for n in "qkvo"},
        "gate": a(d, hidden),
        "up": a(d, hidden),
        "down": a(hidden, d),
    }

    def rms(x: jax.Array, scale: jax.Array) -> jax.Array:
        y = x.astype(jnp.float32)
        return (y * lax.rsqrt((y * y).mean(-1, keepdims=True) + 1e-6)).astype(dtype) * scale

    def rope(x: jax.Array, at: jax.Array) -> jax.Array:
        angle = at * 10000.0 ** (-jnp.arange(32) / 32)
        lo, hi = jnp.split(x.astype(jnp.float32), 2, -1)
        return jnp.concatenate(
            [lo * jnp.cos(angle) - hi * jnp.sin(angle), hi * jnp.cos(angle) + lo * jnp.sin(angle)], -1
        ).astype(dtype)

    def decode(caches: Tree, embed: jax.Array, ps: Tree, token: jax.Array, at: jax.Array) -> Tree:
        x, updated = embed[token] * 100, []
        for p, (keys, values) in zip(ps, caches):
            h = rms(x, p["n1"])
            q, k, v = ((h @ p[n]).reshape(1, heads, 64) for n in "qkv")
            keys = lax.dynamic_update_slice(keys, rope(k, at), (at, 0, 0))
            values = lax.dynamic_update_slice(values, v, (at, 0, 0))
            x = x + attend(rope(q, at), keys, values, jnp.arange(context) <= at).reshape(1, d) @ p["o"]
            h = rms(x, p["n2"])
            x = x + (jax.nn.silu(h @ p["gate"]) * (h @ p["up"])) @ p["down"]
            updated.append((keys, values))
        return updated, x @ embed.T

    caches = [(a(context, heads, 64),) * 2] * layers
    export("models", name, decode, caches, a(vocab, d), [layer] * layers, ints(1), ints(), donate=(0,), int_bound=context,
           tolerance=0.15 if dtype == jnp.bfloat16 else 1e-3, scale={f"{context},{heads},64": 50})  # fmt: skip


def models() -> None:
    n, d = 128, 768
    export("models", "gpt2_prefill", lambda p, t: language_model(p, t, d // 64, True)[-1] @ p["embed"].T,
           model_params(50257, n, d, 12), ints(n), int_bound=50257)  # fmt: skip
    n, d = 32, 384
    export("models", "minilm_encode", lambda p, t: language_model(p, t, d // 32, False).mean(1),
           model_params(30522, n, d, 6), ints(1, n), int_bound=30522)  # fmt: skip
    llama_decode("llama_decode_f32", jnp.float32)
    llama_decode("llama_decode_bf16", jnp.bfloat16)

    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    plan, c = [], 32
    for grow, out, repeats, stride in stages:
        for i in range(repeats):
            plan.append((c, c * grow, out, stride if i == 0 else 1))
            c = out
    unit = lambda *dims: (arr(*dims), arr(dims[-1]), arr(dims[-1]))
    blocks = [(unit(1, 1, i, m), unit(3, 3, 1, m), unit(1, 1, m, o)) for i, m, o, _ in plan]

    def mobilenet(x: jax.Array, stem: Tree, blocks: Tree, top: Tree, head: jax.Array) -> jax.Array:
        norm = lambda x, p, **kw: conv(x, p[0], **kw) * p[1] + (p[2] - 1) * 0.01
        x = jax.nn.relu6(norm(x * 200, stem, stride=2))
        for (i, m, o, stride), (grow, depth, project) in zip(plan, blocks):
            y = norm(jax.nn.relu6(norm(jax.nn.relu6(norm(x, grow)), depth, stride=stride, groups=m)), project)
            x = x + y if i == o and stride == 1 else y
        return jax.nn.relu6(norm(x, top)).mean((1, 2)) @ head

    side = 224
    export(
        "models",
        "mobilenet_v2",
        mobilenet,
        arr(1, side, side, 3),
        unit(3, 3, 3, 32),
        blocks,
        unit(1, 1, 320, 1280),
        arr(1280, 1000),
    )

    def mlp_loss(p: Tree, x: jax.Array, y: jax.Array) -> jax.Array:
        for w, b in p[:-1]:
            x = jnp.tanh(x @ w + b - 1)
        return cross_entropy(x @ p[-1][0] + p[-1][1], y)

    h, batch = 512, 128
    p = [(arr(i, o), arr(o)) for i, o in [(784, h), (h, h), (h, 10)]]
    export(
        "models",
        "mlp_train_step",
        train_step(mlp_loss),
        p,
        p,
        p,
        arr(batch, 784),
        ints(batch),
        donate=(0, 1, 2),
        int_bound=10,
    )

    def cnn_loss(p: Tree, x: jax.Array, y: jax.Array) -> jax.Array:
        x = x * 100
        for w in p[:-1]:
            x = lax.reduce_window(jax.nn.relu(conv(x, w)), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return cross_entropy(x.mean((1, 2)) @ p[-1], y)

    c, batch = 32, 32
    p = [arr(3, 3, 3, c), arr(3, 3, c, 2 * c), arr(3, 3, 2 * c, 4 * c), arr(4 * c, 10)]
    export(
        "models",
        "cnn_train_step",
        train_step(cnn_loss),
        p,
        p,
        p,
        arr(batch, 32, 32, 3),
        ints(batch),
        donate=(0, 1, 2),
        int_bound=10,
        tolerance=1e-2,
    )

    n, d, batch = 128, 192, 8
    p = model_params(256, n, d, 4)
    lm_loss = lambda p, t, y: cross_entropy(language_model(p, t, d // 32, True) @ p["embed"].T, y)
    export(
        "models",
        "gpt_train_step",
        train_step(lm_loss),
        p,
        p,
        p,
        ints(batch, n),
        ints(batch, n),
        donate=(0, 1, 2),
        int_bound=256,
    )


def loops() -> None:
    def lstm(w: jax.Array, b: jax.Array, xs: jax.Array) -> jax.Array:
        def cell(state: Tree, x: jax.Array) -> Tree:
            i, f, g, o = jnp.split(jnp.concatenate([x, state[0]], -1) @ w + b - 1, 4, -1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return lax.scan(cell, (jnp.zeros_like(xs[0]),) * 2, xs)[1]

    h = 128
    export("loops", "lstm_scan", lstm, arr(2 * h, 4 * h), arr(4 * h), arr(200, 4, h))

    def oscillators(y: jax.Array, k: jax.Array) -> jax.Array:
        def slope(y: jax.Array) -> jax.Array:
            x, v = jnp.split(y, 2)
            return jnp.concatenate([v, -k * jnp.sin(x) - 0.05 * v + 0.1 * (jnp.roll(x, 1) - x)])

        def rk4(y: jax.Array, _: None) -> Tree:
            a = slope(y)
            b = slope(y + 0.001 * a)
            c = slope(y + 0.001 * b)
            return y + (a + 2 * b + 2 * c + slope(y + 0.002 * c)) / 3000, y[0]

        return lax.scan(rk4, y, length=5000)

    n = 32
    export("loops", "ode_rk4", oscillators, arr(2 * n), arr(n))

    def kalman(a: jax.Array, h: jax.Array, zs: jax.Array) -> jax.Array:
        def step(state: Tree, z: jax.Array) -> Tree:
            x, p = 0.5 * a @ state[0], 0.25 * a @ state[1] @ a.T + 0.1 * jnp.eye(len(h))
            gain = p @ h / (h @ p @ h + 1)
            x = x + gain * (z - h @ x)
            return (x, p - jnp.outer(gain, h @ p)), x

        return lax.scan(step, (h, jnp.eye(len(h))), zs)[1]

    n = 12
    export("loops", "kalman_filter", kalman, arr(n, n), arr(n), arr(2000))

    def nbody(x: jax.Array, mass: jax.Array) -> Tree:
        def step(_: int, state: Tree) -> Tree:
            delta = state[0][None] - state[0][:, None]
            pull = mass * lax.rsqrt((delta**2).sum(-1) + 0.01) ** 3
            v = state[1] + 1e-4 * (delta * pull[..., None]).sum(1)
            return state[0] + 1e-3 * v, v

        return lax.fori_loop(0, 10, step, (x, jnp.zeros_like(x)))

    n = 512
    export("loops", "nbody", nbody, arr(n, 3), arr(n))

    def heat(u: jax.Array) -> jax.Array:
        step = lambda _, u: u.at[1:-1, 1:-1].add(
            0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        )
        return lax.fori_loop(0, 100, step, u)

    export("loops", "heat_stencil", heat, arr(512, 512))

    def option_price(seed: jax.Array, volatility: jax.Array) -> jax.Array:
        step = lambda s, key: (s * jnp.exp(0.02 * volatility * jax.random.normal(key, s.shape)), None)
        keys = jax.random.split(jax.random.key(seed), 64)
        return jnp.maximum(lax.scan(step, jnp.ones(16384), keys)[0] - 1, 0).mean()

    export("loops", "monte_carlo", option_price, ints(), arr())


def kernels() -> None:
    m, n, k = 1024, 1024, 1024
    export("kernels", "gemm_large", jnp.matmul, arr(m, k), arr(k, n), flops=2 * m * n * k)
    m, n, k = 64, 3072, 768
    export(
        "kernels",
        "gemm_bias_gelu",
        lambda x, w, b: jax.nn.gelu(x @ w.T + b),
        arr(m, k),
        arr(n, k),
        arr(n),
        flops=2 * m * n * k,
    )
    b, m = 4096, 16
    export("kernels", "gemm_batched_small", jnp.matmul, arr(b, m, m), arr(b, m, m), flops=2 * b * m**3)
    m = 512
    export("kernels", "gemm_s8", lambda a, b: jnp.matmul(a, b, preferred_element_type=jnp.int32),
           arr(m, 1024, dtype=jnp.int8), arr(1024, m, dtype=jnp.int8), int_bound=127)  # fmt: skip
    side, c = 56, 128
    export("kernels", "conv_3x3", conv, arr(4, side, side, c), arr(3, 3, c, c), flops=2 * 4 * side**2 * 9 * c * c)
    n = 1024
    export(
        "kernels",
        "attention",
        lambda q, k, v: attend(q * 100, k * 100, v),
        *[arr(n, 12, 64)] * 3,
        flops=4 * 12 * n * n * 64,
    )
    rows, width = 2048, 1024
    export("kernels", "softmax", lambda x: jax.nn.softmax(x * 50), arr(rows, width))
    export(
        "kernels",
        "layer_norm",
        lambda x, y, p: layer_norm(x + y, p),
        arr(rows, width),
        arr(rows, width),
        (arr(width),) * 2,
    )
    export("kernels", "column_variance", lambda x: x.var(0), arr(rows, width))
    export("kernels", "transpose", lambda x: x.transpose(0, 2, 1) * 2, arr(4, 1024, 512))
    export("kernels", "cumsum", lambda x: x.cumsum(-1), arr(512, 2048))
    export(
        "kernels",
        "segment_sum",
        lambda x, i: jax.ops.segment_sum(x, i, 5000),
        arr(30000, 64),
        ints(30000),
        int_bound=5000,
    )
    export("kernels", "sort", jnp.sort, arr(64, 4096))
    export("kernels", "rfft", lambda x: jnp.abs(jnp.fft.rfft(x)), arr(512, 2048))


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    models()
    loops()
    kernels()
    options = _hlo.HloPrintOptions.short_parsable()
    options.print_large_constants = True
    for name, (jitted, args, _) in WORKLOADS.items():
        (out / f"{name}.hlo").write_text(jitted.lower(*args).compiler_ir("hlo").get_hlo_module().to_string(options))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(workload.spec)}" for name, workload in WORKLOADS.items())
    (out / "workloads.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
