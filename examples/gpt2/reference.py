"""Does what generate.c does, with JAX and Hugging Face's tokenizer.   Usage: reference.py PROMPT COUNT"""

import sys
import time
from collections.abc import Iterator

import model
import numpy as np
from tokenizers import Tokenizer


def generate(weights: model.Weights, cache: model.Cache, prompt: list[int], count: int) -> Iterator[int]:
    step = model.prefill(weights, np.array(prompt, np.int32), cache)
    yield int(step["token"])
    for position in range(len(prompt), len(prompt) + count - 1):
        step = model.decode(weights, step["token"], np.int32(position), step["cache"])
        yield int(step["token"])


def main() -> None:
    prompt, count = sys.argv[1], int(sys.argv[2])
    tokenizer = Tokenizer.from_file(model.download("tokenizer.json")).compile()
    tokens, times = tokenizer.encode(prompt).ids, []
    for token in generate(model.load_weights(), model.empty_cache(), list(tokens), count):
        tokens.append(token)
        times.append(time.perf_counter())
    print(tokenizer.decode(tokens, skip_special_tokens=False))
    print("tokens:", *tokens)
    # The first call of each function compiles it.
    if count > 2:
        print(f"JAX: {(count - 2) / (times[-1] - times[1]):.1f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
