"""An artifact as a Python callable."""

import contextlib
import json
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

from . import _structure
from ._arrays import as_type
from ._errors import Error
from ._folder import Exported
from ._runtime import Entry, Port

StrPath = str | os.PathLike[str]


def load(
    folder: StrPath, *, entry: str | None = None, threads: int | None = None, gpu: int = 0, emulate: bool = False
) -> "Model":
    """Loads the artifact that `compile` wrote, or the one in an export's folder.

    Its native code runs in this process, so it must be trusted.

    Args:
        entry: The entry to call, in an artifact with several. The default is the first.
        threads: How many threads a call uses on the CPU. The default is one for each CPU.
        gpu: Which of the visible GPUs runs CUDA code.
        emulate: Whether CUDA code runs in the emulator instead.
    """
    if gpu < 0 or (threads is not None and threads < 1):
        raise ValueError("threads must be at least 1, and gpu at least 0")
    path = Path(folder).absolute()
    if Exported.is_in(path) and not (path / "manifest.json").exists():
        path = (path / Exported.read(path).module).with_suffix(".aot")
    model = Model(path, _Choices(entry, threads or 0, gpu, emulate))
    model._loaded()
    return model


def compiled_model(folder: Path) -> "Model":
    """Code for this processor is loaded now, before the folder can change. Any other waits for the first call."""
    model = Model(folder, _Choices())
    if model._manifest["target"] == "cpu":
        with contextlib.suppress(Error):
            model._loaded()
    return model


class _Choices(NamedTuple):
    entry: str | None = None
    threads: int = 0
    gpu: int = 0
    emulate: bool = False


class Model:
    """A compiled function. It also stands for its artifact's folder, wherever a path is taken.

    A call takes arrays of NumPy, JAX or PyTorch, and returns NumPy's, in the structure of the function that was
    exported. It releases the GIL, and threads may call at the same time. On the CPU, it reads a dense array of the right
    type in place, and never changes it.
    """

    def __init__(self, folder: Path, choices: _Choices, manifest: dict[str, Any] | None = None) -> None:
        """Get one from `compile` or `load`."""
        self.folder, self._choices = folder, choices
        self._manifest = manifest or _read_manifest(folder)
        self._function: _Function | None = None
        self._loading = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or another process, loads the same artifact again."""
        return Model, (self.folder, self._choices, self._manifest)

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __repr__(self) -> str:
        return f"xla_aot.Model({os.fspath(self)!r})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._function or self._loaded()).call(args, kwargs)

    def entry(self, name: str) -> "Model":
        """Another entry of the artifact, which shares its code and weights."""
        model = Model(self.folder, self._choices._replace(entry=name), self._manifest)
        model._function = _Function(self._loaded().entry.sibling(name), self._manifest, name)
        return model

    def _loaded(self) -> "_Function":
        with self._loading:
            if not self._function:
                name, threads, gpu, emulate = self._choices
                on_host = self._manifest.get("target") == "cpu"
                entry = Entry.load(self.folder, on_host, emulate=emulate, gpu=gpu, threads=threads)
                if _read_manifest(self.folder) != self._manifest:
                    raise Error(f"{self.folder} has been compiled again, so it is no longer this model")
                self._function = _Function(entry if name is None else entry.sibling(name), self._manifest, name)
            return self._function


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "manifest.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise Error(f"{folder} is not an artifact, such as compile writes: {error}") from None


class _Function:
    """An entry, and how its arrays nest."""

    def __init__(self, entry: Entry, manifest: dict[str, Any], name: str | None) -> None:
        self.entry = entry
        described = next(it for it in manifest.get("entries", [manifest]) if name in (None, it.get("name", name)))
        structure = json.loads(described["structure"]) if "structure" in described else None
        self._keys: list[Any] = [port.name for port in entry.parameters]
        # The exported function's arguments are not the artifact's if other arrays were bound than its weights.
        if structure is None or sorted(_argument_arrays(structure)) != sorted(self._keys):
            self._keys = list(range(len(entry.parameters)))
            structure = _flat_structure(
                entry.parameters, structure["result"] if structure else None, len(entry.results)
            )
        self._arguments: dict[str, _structure.Node] = dict(structure["arguments"])
        self._positional = list(self._arguments)[: structure["positional"]]
        self._result = structure["result"]

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = dict(zip(self._positional, args), **kwargs)
        if len(given) != len(args) + len(kwargs) or not given.keys() <= self._arguments.keys():
            raise TypeError(f"{self._usage()}, but is given {len(args)} by position and {list(kwargs)} by name")
        arrays: dict[Any, Any] = {}
        known: dict[int, Any] = {}
        for name, node in self._arguments.items():
            if name in given:
                _structure.gather(node, given[name], name, arrays, known)
            elif node["kind"] != "static":
                raise TypeError(f"{self._usage()}, but is not given {name}")
        ports = zip(self._keys, self.entry.parameters)
        results = self.entry.launch([as_type(arrays[key], port.dtype, port.name) for key, port in ports])
        return _structure.build(self._result, iter(results), known)

    def _usage(self) -> str:
        return f"the model takes the arguments {list(self._arguments)}"


def _argument_arrays(structure: dict[str, Any]) -> list[str]:
    return [name for _, node in structure["arguments"] for name in _structure.array_names(node)]


def _flat_structure(parameters: list[Port], result: _structure.Node | None, result_count: int) -> dict[str, Any]:
    """Each parameter is an argument. Unless the `result` is described, several are a tuple."""
    names = [port.name for port in parameters]
    if len(set(names)) < len(names):
        names = [f"arg{index}" for index in range(len(names))]
    array = {"kind": "array"}
    return {
        "arguments": [(name, {"kind": "array", "name": index}) for index, name in enumerate(names)],
        "positional": len(names),
        "result": result or (array if result_count == 1 else {"kind": "tuple", "items": [array] * result_count}),
    }
