"""What the phases of the check share: the packed files, the deadline, and running xla-aot."""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from values import random_argument

HERE = Path(__file__).resolve().parent
LIBRARY_ONLY = "--xla_gpu_enable_triton_gemm=false"

# A module of a suite, as cases.json describes it.
Packed = dict[str, Any]


class Failed(Exception):
    pass


class NotRun(Exception):
    """Time ran out, or there is nothing to compare with."""


@dataclass
class Tally:
    passed: int = 0
    not_run: int = 0
    failures: list[str] = field(default_factory=list)

    def fail(self, what: str, error: Exception) -> None:
        self.failures.append(f"FAIL {what}: {error if isinstance(error, Failed) else repr(error)}")
        print(self.failures[-1], flush=True)


# What fails one case, and not the whole check.
CASE_ERRORS = (Failed, OSError, ValueError, KeyError, MemoryError)


def case_file(case: Packed, name: str | None = None) -> Path:
    """By default, its module."""
    return HERE / "cases" / str(case["suite"]) / (name or str(case["module"]))


def wheel_folders(pattern: str) -> list[Path]:
    """Where pip has put those of NVIDIA's files, for JAX or PyTorch."""
    nvidia = importlib.util.find_spec("nvidia")
    folders = (nvidia and nvidia.submodule_search_locations) or []
    return sorted({file.parent for folder in folders for file in Path(folder).glob(pattern)})


def search_path(*folders: str | Path | None) -> str:
    return os.pathsep.join(str(folder) for folder in folders if folder)


class Machine:
    def __init__(self, args: argparse.Namespace, arch: str) -> None:
        self.binary, self.arch = args.bin.absolute(), arch
        self.emulate, self.case_seconds = args.emulate, args.case_seconds
        self.is_small, self.threads, self.pattern = args.small or args.emulate, args.jobs, args.k
        self.deadline = time.monotonic()
        toolkit, given = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda"), os.environ.get
        cublas = [*wheel_folders("*/lib/libcublasLt.so*"), toolkit / "lib64"]
        self.environment = os.environ | {
            "PATH": search_path(given("PATH"), toolkit / "bin", *wheel_folders("*/bin/ptxas")),
            "LD_LIBRARY_PATH": search_path(HERE / "lib", given("LD_LIBRARY_PATH"), *cublas),
            "XLA_FLAGS": "",
        }

    @property
    def capability(self) -> int:
        return int(self.arch.removeprefix("sm_").rstrip("af"))

    def is_chosen(self, name: str) -> bool:
        return bool(re.search(self.pattern, name))

    def packed_cases(self) -> list[Packed]:
        backend, cases = "cuda-emulated" if self.emulate else "cuda", json.loads((HERE / "cases.json").read_text())
        return [case for case in cases if backend not in case.get("skip", []) and self.is_chosen(case["name"])]

    def execute(
        self, *command: str | Path, environment: dict[str, str] | None = None, cases: int = 1
    ) -> tuple[str, str]:
        """Standard output and standard error. The command may take the time of so many cases."""
        left, allowed = self.deadline - time.monotonic(), cases * self.case_seconds
        if left <= 0:
            raise NotRun
        limit, variables = min(left, allowed), environment or self.environment
        try:
            done = subprocess.run(command, check=False, capture_output=True, env=variables, timeout=limit)
        except subprocess.TimeoutExpired:
            raise (NotRun() if left < allowed else Failed(f"no answer in {limit} s")) from None
        out, err = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        if done.returncode:
            raise Failed(f"exit {done.returncode}: {' '.join((err + out).split())[:400]}")
        return out, err

    def compile(self, module: Path, artifact: Path, *options: str) -> str:
        """Gives the warnings."""
        return self.execute(self.binary, "compile", module, "-o", artifact, "--target=cuda", *options)[1]

    def run(self, artifact: Path, *options: str | Path, under: tuple[str, ...] = ()) -> str:
        return self.execute(*under, self.binary, "run", artifact, *["--emulate"] * self.emulate, *options)[0]


def save_random_arguments(case: Packed, artifact: Path, path: Path) -> None:
    parameters, rng = json.loads((artifact / "manifest.json").read_text())["parameters"], np.random.default_rng(0)
    np.savez(path, *(random_argument(parameter, case, rng) for parameter in parameters))
