"""The subcommands of `xla-aot` that the package offers."""

import os
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import _installation
from ._errors import Error
from ._folder import Exported
from ._model import Model, StrPath, compiled_model
from ._sizes import Sizes, dim_flags, read_ranges


def compile(
    path: StrPath,
    *,
    output: StrPath | None = None,
    target: str | None = None,
    cpu: str | None = None,
    triple: str | None = None,
    dims: Mapping[str, Sizes] | None = None,
    bind: StrPath | Sequence[StrPath] | None = None,
    flags: Sequence[str] = (),
) -> Model:
    """Compiles a folder that `export` wrote, or any module that `xla-aot compile` reads.

    Args:
        output: The artifact's folder. The default is beside the module, with the extension `.aot`.
        target: `cpu` or `cuda`. The default is the first platform of the export, or else the CPU.
        cpu: The processor, such as `x86-64-v3`. The default is this machine's, so give one for code that you ship.
        triple: The system, such as `aarch64-linux-gnu`.
        dims: A size, or the least and the greatest, for any variable dimension. These replace the export's.
        bind: Files of weights to build in, in place of the export's.
        flags: Any other options of the command, such as `["--emit=exe"]`.
    """
    module, ranges = Path(path).absolute(), read_ranges(dims or {})
    files = [bind] if isinstance(bind, str | os.PathLike) else bind
    if module.is_dir():
        exported = Exported.read(module)
        files = [module / file for file in exported.weights] if files is None else files
        module, target, ranges = module / exported.module, target or exported.target, exported.dims | ranges
    artifact = Path(output).absolute() if output else module.with_suffix(".aot")
    options = [("output", artifact), ("target", target), ("cpu", cpu), ("triple", triple)]
    options += [("bind", os.fspath(file)) for file in files or ()]
    written = [f"--{name}={value}" for name, value in options if value]
    _run("compile", module, *written, *dim_flags(ranges), *_words(flags))
    return compiled_model(artifact)


def test(path: StrPath, *, flags: Sequence[str] = ()) -> None:
    """Runs the golden suites in a folder or file, and raises `Error` with the differences unless they pass."""
    _run("test", Path(path).absolute(), *_words(flags))


def _words(flags: Sequence[str]) -> Sequence[str]:
    return [flags] if isinstance(flags, str) else flags


def _run(*words: StrPath) -> None:
    command = [_installation.command(), *words]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False)
    if done.returncode:
        said = (done.stdout + done.stderr).strip().removeprefix("error: ")
        if done.returncode < 0:
            raise Error(f"xla-aot was ended by signal {-done.returncode}\n{said}".strip(), 4)
        raise Error(said, done.returncode)
    if said := done.stderr.strip():
        warnings.warn(said, stacklevel=3)
