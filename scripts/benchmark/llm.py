"""Times a language model with quantised, bound weights beside llama.cpp, in one run, and checks our results.

Usage, after `cargo build --release`: scripts/bench llm [FORMAT...]
A Markdown table goes to standard output, and failures to standard error.

The model has SmolLM2-360M's shapes and random weights. The formats are bf16 (F16 for llama.cpp), and q8 and q4, which
have 8 or 4 bits and an f16 scale for each 32 (Q8_0 and Q4_0). `decode` is one token at a depth of 256 in a cache of
2,048, and `prefill` is 256 tokens. Both sides use every core and take turns, and llama.cpp's time is the better of
those with and without flash attention. It rounds activations to 8 bits for q8 and q4, where our module asks for f32.
Our logits are checked against JAX's. A ratio is llama.cpp's time over ours: above 1 is a win.
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jax
import llama_cpp
import numpy as np
from bench import Step, error, machine, medians
from deployment import PAUSE, THREADS, compile_bound, suite_parser
from llama_model import FORMATS, Llama


class Phase(NamedTuple):
    tokens: int
    depth: int


class Row(NamedTuple):
    """The seconds of a call and the bytes of the file on each side, and our relative error."""

    ours: float
    theirs: float
    object_bytes: int
    gguf_bytes: int
    error: float


MODEL = Llama(width=960, hidden=2560, heads=15, kv_heads=5, layers=32, vocabulary=49152, context=2048)
PHASES = {"decode": Phase(tokens=1, depth=256), "prefill": Phase(tokens=256, depth=0)}
# Flags can ask for rounding that the module does not.
TOLERANCE, TOLERANCE_WITH_FLAGS = 2e-3, 5e-2


def llama_step(context: llama_cpp.llama_context_p, phase: Phase) -> Step:
    """Fills the cache to the phase's depth. Each step forgets what is past that, and then takes the phase's tokens."""
    memory, longest = llama_cpp.llama_get_memory(context), max(phase.tokens, phase.depth)
    tokens = (llama_cpp.llama_token * longest)(*range(longest))

    def decode(count: int, depth: int) -> None:
        llama_cpp.llama_memory_seq_rm(memory, 0, depth, -1)
        if status := llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(tokens, count)):
            raise RuntimeError(f"llama_decode returned {status}")

    if phase.depth:
        decode(phase.depth, 0)
    return lambda: decode(phase.tokens, phase.depth)


@contextmanager
def llama_steps(gguf: Path, phase: Phase) -> Iterator[list[Step]]:
    """One step for each of llama.cpp's two ways to attend."""
    with ExitStack() as stack:
        if not (model := llama_cpp.llama_model_load_from_file(bytes(gguf), llama_cpp.llama_model_default_params())):
            raise RuntimeError(f"llama.cpp cannot load {gguf}")
        stack.callback(llama_cpp.llama_model_free, model)
        steps = []
        for flash in (llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED, llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED):
            options = llama_cpp.llama_context_default_params()
            options.n_ctx, options.flash_attn_type = MODEL.context, flash
            options.n_threads = options.n_threads_batch = THREADS
            if not (context := llama_cpp.llama_init_from_model(model, options)):
                raise RuntimeError("llama.cpp cannot make a context")
            stack.callback(llama_cpp.llama_free, context)
            steps.append(llama_step(context, phase))
        yield steps


def measure(binary: str, flags: list[str], weights: dict[str, np.ndarray], gguf: Path, phase: Phase) -> Row:
    rng = np.random.default_rng(1)
    cache = rng.standard_normal(MODEL.cache_dims, np.float32).astype(np.float16)
    inputs = [cache, cache, rng.integers(0, MODEL.vocabulary, phase.tokens, np.int32), np.array(phase.depth, np.int32)]
    ours = compile_bound(binary, MODEL.forward, weights, inputs, donate=(1, 2), flags=flags)
    wrong = error(ours.results[-1], np.array(jax.jit(MODEL.forward)(weights, *inputs)[-1]))
    with llama_steps(gguf, phase) as steps:
        seconds, *theirs = medians([ours.step, *steps], PAUSE)
    return Row(seconds, min(theirs), ours.compiled.file_bytes["model.o"], gguf.stat().st_size, wrong)


def rows(binary: str, flags: list[str], formats: list[str]) -> Iterator[tuple[str, str, Row]]:
    for form in formats:
        with tempfile.TemporaryDirectory() as folder:
            gguf = Path(folder, "model.gguf")
            weights = MODEL.make_weights(FORMATS[form], gguf)
            for name, phase in PHASES.items():
                yield form, name, measure(binary, flags, weights, gguf, phase)


def main() -> int:
    parser = suite_parser("llm", __doc__)
    parser.add_argument("formats", nargs="*", default=list(FORMATS), help=f"of {', '.join(FORMATS)} (default: all)")
    parser.add_argument("--flag", action="append", default=[], help="passed to compile; results may then be 5%% off")
    for phase in PHASES:
        parser.add_argument(f"--min-{phase}", type=float, default=0, help=f"exit 1 if any {phase} ratio is lower")
    args = parser.parse_args()
    if unknown := set(args.formats) - set(FORMATS):
        parser.error(f"no format is called {', '.join(sorted(unknown))}")

    llama_cpp.llama_backend_init()
    llama_cpp._logger.set_verbose(False)
    print(machine(f"llama.cpp from llama-cpp-python {version('llama-cpp-python')}"))
    print("\n| Format | Phase | Run (ms) | llama.cpp (ms) | Ratio | Object (MB) | GGUF (MB) | Error |")
    print(f"|---|---|{'--:|' * 6}")
    met = True
    for form, phase, row in rows(args.bin, args.flag, args.formats):
        if row.error < (TOLERANCE_WITH_FLAGS if args.flag else TOLERANCE):
            ratio = row.theirs / row.ours
            met &= ratio >= getattr(args, f"min_{phase}")
            cells = [f"{row.ours * 1e3:.2f}", f"{row.theirs * 1e3:.2f}", f"{ratio:.2f}"]
        else:
            print(f"{form} {phase}: wrong result: relative error {row.error:.2g}", file=sys.stderr)
            met, cells = False, ["failed", "", ""]
        cells += [f"{size / 1e6:.0f}" for size in (row.object_bytes, row.gguf_bytes)]
        print(f"| {form} | {phase} | {' | '.join(cells)} | {row.error:.0e} |", flush=True)
    print("\nEach ratio is llama.cpp's time over ours.")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
