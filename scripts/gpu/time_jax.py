"""Compiles modules with JAX side by side, and then runs and times each.

Usage: time_jax.py PLATFORM [MODULE.hlo FOLDER]...
Each folder has in.npz. It gets the results as jax.npz, and as jax.txt the seconds of a call less those of Python's
dispatch. A module that fails does not stop the others.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arrays
import jax
from bench import TRIVIAL, medians, xla_step
from xla_peer import Program


def measure(program: Program, text: str, trivial: Program, folder: Path) -> None:
    stored = zip(arrays.load(folder / "in.npz"), program.parameters, strict=True)
    inputs = [array.view(shape.numpy_dtype()) for array, shape in stored]
    arrays.save(folder / "jax.npz", program.run(inputs), compress=False)
    seconds, overhead = medians([xla_step(program, text, inputs), xla_step(trivial, TRIVIAL, trivial.random_inputs())])
    (folder / "jax.txt").write_text(str(max(seconds - overhead, seconds / 2)))


def main(platform: str, *paths: str) -> int:
    jax.config.update("jax_platforms", platform)
    trivial, texts, status = Program(TRIVIAL, platform), [Path(module).read_text() for module in paths[::2]], 0
    with ThreadPoolExecutor() as pool:
        programs = [pool.submit(Program, text, platform) for text in texts]
    for program, text, folder in zip(programs, texts, paths[1::2], strict=True):
        try:
            measure(program.result(), text, trivial, Path(folder))
        except (RuntimeError, ValueError) as error:
            print(f"JAX cannot run {Path(folder).name}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
