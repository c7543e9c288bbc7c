"""Writes what examples/gpt2 needs for a small model of random weights, and the tokens that JAX generates with it.

Run it from the repository's root, with the packages that the example's README names.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from safetensors.numpy import save_file

sys.path.insert(0, "examples/gpt2")
import export_gpt2
import reference

FOLDER = Path(__file__).parent
LAYERS, HEADS, WIDTH, CONTEXT = 2, 2, 16, 48
PROMPTS = ["A", "Seven b", "A prompt that fills most of the cache"]
COUNT = 11


def random_weights() -> dict[str, np.ndarray]:
    shapes: dict[str, tuple[int, ...]] = {"wte.weight": (256, WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
    norms, linears = ["ln_f"], {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for layer in range(LAYERS):
        norms += [f"h.{layer}.ln_1", f"h.{layer}.ln_2"]
        for name, (rows, columns) in linears.items():
            shapes[f"h.{layer}.{name}.weight"] = (rows * WIDTH, columns * WIDTH)
            shapes[f"h.{layer}.{name}.bias"] = (columns * WIDTH,)
    shapes |= {f"{name}.{part}": (WIDTH,) for name in norms for part in ["weight", "bias"]}
    random = np.random.default_rng(0)
    # With large biases, one token would win everywhere.
    scales = {name: 0.02 if len(shape) == 1 else 2 if name.startswith("w") else 0.4 for name, shape in shapes.items()}
    weights = {name: random.normal(0, scales[name], shape).astype(np.float32) for name, shape in shapes.items()}
    return weights | {f"{name}.weight": weights[f"{name}.weight"] + 1 for name in norms}


def empty_cache() -> list[tuple[jax.Array, jax.Array]]:
    shape = (HEADS, CONTEXT, WIDTH // HEADS)
    return [(jax.numpy.zeros(shape), jax.numpy.zeros(shape)) for _ in range(LAYERS)]


def main() -> None:
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    weights = random_weights()
    save_file(weights, FOLDER / "model.safetensors")
    # Each byte is the token of its number.
    (FOLDER / "vocabulary.bin").write_bytes(b"".join(bytes([1, byte]) for byte in range(256)))
    on_device = jax.device_put(weights)
    export_gpt2.export(FOLDER, on_device, empty_cache())
    following = {text: [*reference.generate(on_device, empty_cache(), [*text.encode()], COUNT)] for text in PROMPTS}
    (FOLDER / "following.json").write_text(json.dumps(following) + "\n")


if __name__ == "__main__":
    main()
