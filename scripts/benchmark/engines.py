"""Times models with bound weights beside ONNX Runtime and OpenVINO, in one run, and checks the results.

Usage, after `cargo build --release`: scripts/bench engines [NAME...]
A name is that of a model or a group. The group `main` runs by default, and `other` has more architectures.
A Markdown table goes to standard output, and failures to standard error.

Each model is an ONNX graph with random weights, which is translated operator by operator to JAX for our side. All sides
use f32 and every core, and take turns. Our result is checked against ONNX Runtime's.
A ratio is the faster engine's time over ours: above 1 is a win.
"""

import statistics
import sys
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import onnxruntime
import openvino
from bench import Step, error, machine, medians
from deployment import PAUSE, THREADS, compile_bound, suite_parser
from onnx_graph import INPUT, Graph
from onnx_models import Model, groups

TOLERANCE = 1e-4


class Row(NamedTuple):
    """The seconds of a call on each side, and our relative error."""

    ours: float
    onnx_runtime: float
    openvino: float
    error: float

    @property
    def ratio(self) -> float:
        return min(self.onnx_runtime, self.openvino) / self.ours


def onnx_runtime_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(model, options)


def openvino_step(model: bytes, x: np.ndarray) -> Step:
    core = openvino.Core()
    hints = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(core.read_model(model), "CPU", hints).create_infer_request()
    request.infer([x])  # The request keeps its input, so the timed calls copy nothing.
    return lambda: request.infer(share_outputs=True)


def measure(binary: str, model: Model) -> Row:
    graph = Graph()
    model.build(graph)
    x, onnx = graph.rng.standard_normal(model.input_dims, np.float32), graph.onnx(model.input_dims)
    session = onnx_runtime_session(onnx)
    ours = compile_bound(binary, graph.forward, graph.weights, [x])
    wrong = error(ours.results[0], session.run(None, {INPUT: x})[0])
    times = medians([ours.step, lambda: session.run(None, {INPUT: x}), openvino_step(onnx, x)], PAUSE)
    return Row(times[0], times[1], times[2], wrong)


def print_summary(ratios: dict[str, list[float]]) -> None:
    print("\n| Group | Models | Ratio | Worst |\n|---|--:|--:|--:|")
    for group, some in ratios.items():
        print(f"| {group} | {len(some)} | {statistics.geometric_mean(some):.2f} | {min(some):.2f} |")
    print("\nEach ratio is the faster engine's time over ours, and a group's is the geometric mean.")


def main() -> int:
    parser = suite_parser("engines", __doc__)
    parser.add_argument("only", nargs="*", default=["main"], help="names of models or groups (default: main)")
    parser.add_argument("--odd", action="store_true", help="use irregular input sizes")
    parser.add_argument("--min-run", type=float, default=0, help="exit 1 if the ratios' geometric mean is lower")
    parser.add_argument("--min-worst", type=float, default=0, help="exit 1 if any ratio is lower")
    args = parser.parse_args()
    models = [(name, group, model) for group, some in groups(args.odd).items() for name, model in some.items()]
    if unknown := set(args.only) - {word for name, group, _ in models for word in (name, group)}:
        parser.error(f"no model or group is called {', '.join(sorted(unknown))}")
    chosen = [(name, group, model) for name, group, model in models if {name, group} & set(args.only)]

    onnxruntime.disable_telemetry_events()
    print(machine(f"ONNX Runtime {version('onnxruntime')} and OpenVINO {version('openvino')}"))
    print("\n| Model | Group | Input | Run (ms) | ONNX Runtime (ms) | OpenVINO (ms) | Ratio | Error |")
    print(f"|---|---|---|{'--:|' * 5}")
    ratios: dict[str, list[float]] = {}
    for name, group, model in chosen:
        row = measure(args.bin, model)
        if row.error < TOLERANCE:
            ratios.setdefault(group, []).append(row.ratio)
            cells = [f"{seconds * 1e3:.3f}" for seconds in (row.ours, row.onnx_runtime, row.openvino)]
            cells.append(f"{row.ratio:.2f}")
        else:
            print(f"{name}: wrong result: relative error {row.error:.2g}", file=sys.stderr)
            cells = ["failed", "", "", ""]
        dims = "×".join(map(str, model.input_dims))
        print(f"| {name} | {group} | {dims} | {' | '.join(cells)} | {row.error:.0e} |", flush=True)

    print_summary(ratios)
    good = [ratio for some in ratios.values() for ratio in some]
    return int(len(good) < len(chosen) or statistics.geometric_mean(good) < args.min_run or min(good) < args.min_worst)


if __name__ == "__main__":
    sys.exit(main())
