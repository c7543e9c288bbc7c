"""Where pip has put the command and the runtime library that this package works through."""

from functools import cache
from importlib.metadata import files
from pathlib import Path

_PACKAGE = Path(__file__).parent


@cache
def command() -> Path:
    """The `xla-aot` of this installation, whether or not it is on `PATH`."""
    return _find("bin", "xla-aot")


@cache
def library() -> Path:
    """`libxla_aot.so`, which has the C runtime and the PJRT plugin."""
    return _find("lib", "libxla_aot.so")


def _find(folder: str, name: str) -> Path:
    recorded = [Path(str(file.locate())) for file in files("xla-aot") or [] if file.name == name]
    # `pip install --target` moves them beside the package, and does not correct its record.
    for path in [_PACKAGE.parent / folder / name, *recorded]:
        if path.is_file():
            return path.resolve()
    raise FileNotFoundError(f"this installation of xla-aot has lost {folder}/{name}; install the wheel again")
