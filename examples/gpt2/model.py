"""GPT-2 in JAX, as a prefill and a decoding step, with the weights under the names that Hugging Face gives them."""

import jax
import jax.numpy as jnp
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file

REPOSITORY = "openai-community/gpt2"
LAYERS, HEADS, HEAD_SIZE = 12, 12, 64
# How many tokens the cache holds. GPT-2 allows up to 1024.
CONTEXT = 256

Weights = dict[str, jax.Array]
# The keys and the values of each layer, each as [head, position, feature].
Cache = list[tuple[jax.Array, jax.Array]]
# The most likely token to follow, and the cache with the given tokens in it.
Step = dict[str, jax.Array | Cache]


def download(file: str) -> str:
    return hf_hub_download(REPOSITORY, file)


def load_weights() -> Weights:
    return load_file(download("model.safetensors"))


def empty_cache() -> Cache:
    shape = (HEADS, CONTEXT, HEAD_SIZE)
    return [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(LAYERS)]


def forward(weights: Weights, tokens: jax.Array, start: jax.Array | int, cache: Cache, visible: int) -> Step:
    """Reads the tokens from position `start` on. They attend to at most the first `visible` positions of the cache."""

    def norm(name: str, x: jax.Array) -> jax.Array:
        scaled = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(name: str, x: jax.Array) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    count, (heads, _, head_size) = tokens.shape[0], cache[0][0].shape
    is_seen = jnp.arange(visible) <= start + jnp.arange(count)[:, None]
    x = weights["wte.weight"][tokens] + jax.lax.dynamic_slice_in_dim(weights["wpe.weight"], start, count)
    updated = []
    for number, (keys, values) in enumerate(cache):
        layer = f"h.{number}"
        projected = linear(f"{layer}.attn.c_attn", norm(f"{layer}.ln_1", x))
        query, key, value = projected.reshape(count, 3, heads, head_size).transpose(1, 2, 0, 3)
        keys = jax.lax.dynamic_update_slice_in_dim(keys, key, start, axis=1)
        values = jax.lax.dynamic_update_slice_in_dim(values, value, start, axis=1)
        updated.append((keys, values))
        scores = jnp.einsum("hnd,htd->hnt", query, keys[:, :visible]) / head_size**0.5
        attention = jax.nn.softmax(jnp.where(is_seen, scores, -jnp.inf))
        attended = jnp.einsum("hnt,htd->nhd", attention, values[:, :visible])
        x += linear(f"{layer}.attn.c_proj", attended.reshape(count, -1))
        x += linear(f"{layer}.mlp.c_proj", jax.nn.gelu(linear(f"{layer}.mlp.c_fc", norm(f"{layer}.ln_2", x))))
    return {"token": jnp.argmax(weights["wte.weight"] @ norm("ln_f", x[-1])), "cache": updated}


@jax.jit(donate_argnames="cache")
def prefill(weights: Weights, tokens: jax.Array, cache: Cache) -> Step:
    """Reads a whole prompt, of any length that fits in the cache."""
    return forward(weights, tokens, 0, cache, visible=tokens.shape[0])


@jax.jit(donate_argnames="cache")
def decode(weights: Weights, token: jax.Array, position: jax.Array, cache: Cache) -> Step:
    """Reads one more token."""
    return forward(weights, token[None], position, cache, visible=cache[0][0].shape[1])
