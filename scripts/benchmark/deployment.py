"""What the comparisons with inference engines share. Our side is a JAX function, compiled with its weights bound."""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import arrays
import jax
import numpy as np
from bench import RELEASE, Compiled, Ours

jax.config.update("jax_enable_x64", False)  # which importing bench turns on
THREADS = len(os.sched_getaffinity(0))
# In seconds, between the sides' turns. The engines' workers spin for longer than XLA's before they park.
PAUSE = 0.25


def compile_bound(
    binary: str,
    function: Callable,
    weights: dict[str, np.ndarray],
    inputs: list[np.ndarray],
    donate: Sequence[int] = (),
    flags: Sequence[str] = (),
) -> Ours:
    """Compiles `function(weights, *inputs)`, and calls it once. `donate` has positions among its arguments."""
    lowered = jax.jit(function, keep_unused=True, donate_argnums=donate).lower(weights, *inputs)
    stored: dict[str, Any] = {name: arrays.storable(array) for name, array in weights.items()}
    with tempfile.TemporaryDirectory() as name:
        module, bound, out = (Path(name, file) for file in ("model.hlo", "weights.npz", "model.aot"))
        # The parameters' names, by which the weights are matched, are debug information.
        module.write_text(lowered.as_text("hlo", debug_info=True))
        np.savez(bound, **stored)
        compiled = Compiled([binary, "compile", str(module), "--bind", str(bound), *flags], out)
    ours = Ours(compiled, inputs, jax.tree.leaves(lowered.out_info))
    ours.step()
    return ours


def suite_parser(suite: str, description: str | None) -> argparse.ArgumentParser:
    def existing(binary: str) -> str:
        if not shutil.which(binary):
            raise argparse.ArgumentTypeError(f"there is no {binary}; run `cargo build --release`")
        return binary

    parser = argparse.ArgumentParser(
        f"scripts/bench {suite}", description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--bin", type=existing, default=RELEASE, help="the xla-aot to time")
    return parser
