"""Downloads GPT-2, and writes prefill.jax, decode.jax, a link to its weights and vocabulary.bin into a folder."""

import json
import sys
from pathlib import Path

import jax
import model
import numpy as np


def vocabulary() -> bytes:
    """Each token in order, as its length in one byte and then its bytes."""
    # vocab.json writes a byte as itself if it is printable, and the others as the characters from 256 on.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + rank): byte for rank, byte in enumerate(others)}
    ids = json.loads(Path(model.download("vocab.json")).read_bytes())
    return b"".join(bytes([len(token), *(byte_of[c] for c in token)]) for token in sorted(ids, key=ids.get))


def export(folder: Path, weights: model.Weights, cache: model.Cache) -> None:
    context = cache[0][0].shape[1]
    tokens = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n", constraints=[f"n <= {context}"]), np.int32)
    scalar = jax.ShapeDtypeStruct((), np.int32)
    (folder / "prefill.jax").write_bytes(jax.export.export(model.prefill)(weights, tokens, cache).serialize())
    (folder / "decode.jax").write_bytes(jax.export.export(model.decode)(weights, scalar, scalar, cache).serialize())


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocabulary.bin").write_bytes(vocabulary())
    (folder / "model.safetensors").unlink(missing_ok=True)
    (folder / "model.safetensors").symlink_to(model.download("model.safetensors"))
    export(folder, model.load_weights(), model.empty_cache())


if __name__ == "__main__":
    main()
