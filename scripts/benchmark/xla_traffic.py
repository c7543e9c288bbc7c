"""Counts the bytes that one device receives in a call of a module that XLA has compiled, as `inspect` counts ours."""

import math
import re
from collections.abc import Callable, Iterator

# The share of a collective's result that one device of a group of n receives.
RECEIVED_SHARE: dict[str, Callable[[int], float]] = {
    "all-gather": lambda n: (n - 1) / n,
    "all-reduce": lambda n: 2 * (n - 1) / n,
    "reduce-scatter": lambda n: n - 1,
    "all-to-all": lambda n: (n - 1) / n,
    "collective-permute": lambda n: 1,
}
INSTRUCTION = re.compile(r"\s+(?:ROOT )?\S+ = (.*?) ([a-z][a-z-]*)\((.*)")


def shape_bytes(shape: str) -> int:
    arrays = re.findall(r"(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", shape)
    return sum(int(bits or 8) * math.prod(int(d) for d in dims.split(",") if d) // 8 for bits, dims in arrays)


def group_size(attributes: str, devices: int) -> int:
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", attributes):
        return listed[1].count(",") + 1
    if iota := re.search(r"replica_groups=\[\d+,(\d+)\]", attributes):
        return int(iota[1])
    if mesh := re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", attributes):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", mesh[1]))
        axes = re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", mesh[2])
        return math.prod(int(part or sizes[axis]) for axis, part in axes)
    if re.search(r"replica_groups=(?!\{\})", attributes):
        raise ValueError(f"unknown form of replica groups: {attributes}")
    return devices


def received_bytes(text: str, devices: int) -> int:
    """A loop's body counts once a trip, and a conditional as its costliest branch."""
    computations: dict[str, list[tuple[str, ...]]] = {}
    entry = current = ""
    for line in text.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            current = header[2]
            computations[current] = []
            entry = current if header[1] else entry
        elif current and (instruction := INSTRUCTION.match(line)):
            computations[current].append(instruction.groups())

    def callees(attributes: str, keys: str) -> Iterator[str]:
        for names in re.findall(rf"\b(?:{keys})=(\{{.*?\}}|%[\w.-]+)", attributes):
            yield from re.findall(r"%([\w.-]+)", names)

    def received(computation: str) -> float:
        total = 0.0
        for shape, opcode, rest in computations[computation]:
            if opcode in RECEIVED_SHARE:
                total += shape_bytes(shape) * RECEIVED_SHARE[opcode](group_size(rest, devices))
            elif opcode == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                trips = int(known[1]) if known else 1
                total += trips * sum(map(received, callees(rest, "body")))
                total += (trips + 1) * sum(map(received, callees(rest, "condition")))
            elif opcode == "conditional":
                total += max(map(received, callees(rest, "branch_computations|true_computation|false_computation")))
            elif opcode in ("call", "fusion"):
                total += sum(map(received, callees(rest, "to_apply|calls")))
            elif opcode.endswith("-start"):
                raise ValueError(f"{opcode} is not counted")
        return total

    return round(received(entry))
