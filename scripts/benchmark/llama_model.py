"""A Llama-shaped language model with random, quantised weights, as a JAX function and as llama.cpp's GGUF file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import gguf
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

GROUP = 32  # weights that share a scale
EPSILON = 1e-5


class Format(NamedTuple):
    ours: type
    theirs: gguf.GGMLQuantizationType
    # The integer that a group's largest magnitude becomes. Floats have no scales.
    limit: int | None = None


FORMATS = {
    "bf16": Format(ml_dtypes.bfloat16, gguf.GGMLQuantizationType.F16),
    "q8": Format(np.int8, gguf.GGMLQuantizationType.Q8_0, 127),
    "q4": Format(ml_dtypes.int4, gguf.GGMLQuantizationType.Q4_0, 7),
}


def quantise(name: str, matrix: np.ndarray, form: Format) -> dict[str, np.ndarray]:
    if form.limit is None:
        return {name: matrix.astype(form.ours)}
    groups = matrix.reshape(len(matrix), -1, GROUP)
    scale = np.abs(groups).max(-1, keepdims=True) / form.limit
    return {name: np.round(groups / scale).astype(np.int8).astype(form.ours), f"{name}_scale": scale.astype(np.float16)}


def dequantise(weights: dict, name: str, rows: jax.Array | slice = slice(None)) -> jax.Array:
    matrix = weights[name][rows].astype(jnp.float32)
    if f"{name}_scale" not in weights:
        return matrix
    return (matrix * weights[f"{name}_scale"][rows].astype(jnp.float32)).reshape(len(matrix), -1)


def rotate(x: jax.Array, positions: jax.Array) -> jax.Array:
    """The rotary position embedding of an array of tokens by heads by features."""
    half = x.shape[-1] // 2
    angle = positions[:, None, None] * 1e4 ** (-jnp.arange(half) / half)
    low, high = jnp.split(x, 2, -1)
    return jnp.concatenate(
        [low * jnp.cos(angle) - high * jnp.sin(angle), high * jnp.cos(angle) + low * jnp.sin(angle)], -1
    )


@dataclass(frozen=True)
class Llama:
    width: int
    hidden: int
    heads: int
    kv_heads: int
    layers: int
    vocabulary: int
    context: int

    @property
    def head(self) -> int:
        return self.width // self.heads

    @property
    def cache_dims(self) -> tuple[int, ...]:
        return self.layers, self.context, self.kv_heads, self.head

    def random_tensors(self) -> Iterator[tuple[str, np.ndarray]]:
        """In f32, under GGUF's names. The embeddings are the output matrix too."""
        width, hidden, kv_width = self.width, self.hidden, self.kv_heads * self.head
        layer = {
            "attn_q": (width, width),
            "attn_k": (kv_width, width),
            "attn_v": (kv_width, width),
            "attn_output": (width, width),
            "ffn_gate": (hidden, width),
            "ffn_up": (hidden, width),
            "ffn_down": (width, hidden),
        }
        norms = ["output_norm"] + [f"blk.{i}.{name}" for i in range(self.layers) for name in ("attn_norm", "ffn_norm")]
        matrices = {"token_embd": (self.vocabulary, width)}
        matrices |= {f"blk.{i}.{name}": dims for i in range(self.layers) for name, dims in layer.items()}
        rng = np.random.default_rng(0)
        for name in norms:
            yield name, rng.uniform(0.9, 1.1, width).astype(np.float32)
        for name, dims in matrices.items():
            yield name, rng.standard_normal(dims, np.float32) / np.float32(dims[1] ** 0.5)

    def make_weights(self, form: Format, path: Path) -> dict[str, np.ndarray]:
        """Writes llama.cpp's file, and returns the same tensors as `forward` takes them."""
        file = gguf.GGUFWriter(path, "llama")
        file.add_context_length(self.context)
        file.add_embedding_length(self.width)
        file.add_block_count(self.layers)
        file.add_feed_forward_length(self.hidden)
        file.add_vocab_size(self.vocabulary)
        file.add_head_count(self.heads)
        file.add_head_count_kv(self.kv_heads)
        file.add_rope_dimension_count(self.head)
        file.add_layer_norm_rms_eps(EPSILON)
        file.add_tokenizer_model("none")
        weights = {}
        for name, tensor in self.random_tensors():
            key = name.replace(".", "_")
            if tensor.ndim == 1:
                file.add_tensor(f"{name}.weight", tensor)
                weights[key] = tensor
            else:
                file.add_tensor(f"{name}.weight", gguf.quantize(tensor, form.theirs), raw_dtype=form.theirs)
                weights |= quantise(key, tensor, form)
        file.write_header_to_file()
        file.write_kv_data_to_file()
        file.write_tensors_to_file()
        file.close()
        return weights

    def forward(
        self, weights: dict, keys: jax.Array, values: jax.Array, tokens: jax.Array, depth: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Both caches with `tokens` put after `depth` others, and the logits of the next token."""

        def norm(x: jax.Array, name: str) -> jax.Array:
            return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + EPSILON) * weights[name]

        def linear(x: jax.Array, name: str) -> jax.Array:
            return x @ dequantise(weights, name).T

        count = len(tokens)
        x, positions = dequantise(weights, "token_embd", tokens), depth + jnp.arange(count)
        for i in range(self.layers):
            h = norm(x, f"blk_{i}_attn_norm")
            q, k, v = (linear(h, f"blk_{i}_attn_{name}").reshape(count, -1, self.head) for name in "qkv")
            keys = lax.dynamic_update_slice(keys, rotate(k, positions)[None].astype(keys.dtype), (i, depth, 0, 0))
            values = lax.dynamic_update_slice(values, v[None].astype(values.dtype), (i, depth, 0, 0))
            q = rotate(q, positions).reshape(count, self.kv_heads, -1, self.head)
            scores = jnp.einsum("qgrd,kgd->grqk", q, keys[i].astype(x.dtype)) / self.head**0.5
            shares = jax.nn.softmax(jnp.where(jnp.arange(self.context) <= positions[:, None], scores, -jnp.inf))
            attended = jnp.einsum("grqk,kgd->qgrd", shares, values[i].astype(x.dtype))
            x = x + linear(attended.reshape(count, -1), f"blk_{i}_attn_output")
            h = norm(x, f"blk_{i}_ffn_norm")
            gated = jax.nn.silu(linear(h, f"blk_{i}_ffn_gate")) * linear(h, f"blk_{i}_ffn_up")
            x = x + linear(gated, f"blk_{i}_ffn_down")
        return keys, values, linear(norm(x[-1], "output_norm"), "token_embd")
