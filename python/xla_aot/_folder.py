"""The folder that `export` writes: the module, its weights, a golden suite, and `export.json`, which lists them."""

import dataclasses
import hashlib
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ._errors import Error
from ._sizes import Ranges, dim_flags, read_ranges

_RECORD = "export.json"
_FORMAT_VERSION = 1

#: safetensors has no name for NumPy's other types, so weights of those go in a `.npz`.
_SAFETENSORS_TYPES = re.compile(r"bool|u?int(8|16|32|64)|b?float(16|32|64)|float8_e4m3fn|float8_e5m2|complex64")


class Case(NamedTuple):
    """A call, and what the framework gave for it."""

    inputs: Sequence[np.ndarray]
    results: Mapping[str, np.ndarray]
    rtol: float
    atol: float
    #: For the results that have their own.
    atols: Mapping[str, float]


@dataclasses.dataclass
class Exported:
    """What `export.json` holds."""

    module: str
    weights: list[str]
    target: str
    dims: Ranges
    #: The SHA-256 of each file that was written.
    files: dict[str, str]

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / _RECORD).exists()

    @staticmethod
    def read(folder: Path) -> "Exported":
        try:
            record = json.loads((folder / _RECORD).read_bytes())
            if (version := record["format_version"]) > _FORMAT_VERSION:
                raise ValueError(f"it has version {version} of the format, and this release reads {_FORMAT_VERSION}")
            dims = read_ranges(record["dims"])
            return Exported(record["module"], record["weights"], record["target"], dims, dict(record["files"]))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise Error(f"{folder} is not a folder that export wrote: cannot read its {_RECORD}: {error}") from None


def module_name(folder: Path) -> str:
    """It names the artifact's files and symbols."""
    return re.sub(r"^(?![A-Za-z])", "model_", re.sub(r"\W", "_", folder.resolve().stem, flags=re.ASCII))


def write(
    folder: Path, module: bytes, weights: Mapping[str, np.ndarray], cases: Mapping[str, Case], target: str, dims: Ranges
) -> None:
    """Replaces an earlier export, but no file that someone else has made or changed."""
    folder.mkdir(parents=True, exist_ok=True)
    earlier = Exported.read(folder).files if Exported.is_in(folder) else {}
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as temporary:
        staged, name = Path(temporary), module_name(folder)
        exported = Exported(f"{name}.mlirbc", _write_weights(staged, weights), target, dims, {})
        (staged / exported.module).write_bytes(module)
        (staged / f"{name}.test.toml").write_text(_write_cases(staged, exported, cases), encoding="utf-8")
        exported.files = {file.name: _checksum(file) for file in sorted(staged.iterdir())}
        present = {file: _checksum(folder / file) for file in {*earlier, *exported.files} if (folder / file).is_file()}
        for file, checksum in exported.files.items():
            if present.get(file, checksum) not in (earlier.get(file), checksum):
                whose = "has been changed since export wrote it" if file in earlier else "was not written by export"
                raise FileExistsError(f"{folder / file} {whose}; move it, or export to another path")
        record = {"format_version": _FORMAT_VERSION, **dataclasses.asdict(exported)}
        (staged / _RECORD).write_text(json.dumps(record, indent=2) + "\n")
        for file in (*exported.files, _RECORD):
            (staged / file).replace(folder / file)
    for file in earlier.keys() - exported.files.keys():
        if file == Path(file).name and present.get(file) == earlier[file]:
            (folder / file).unlink()


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_weights(folder: Path, weights: Mapping[str, np.ndarray]) -> list[str]:
    from safetensors.numpy import save_file

    usual = {name: array for name, array in weights.items() if _SAFETENSORS_TYPES.fullmatch(array.dtype.name)}
    # It writes an array's memory as it lies.
    usual = {name: np.asarray(array, order="C") for name, array in usual.items()}
    if usual:
        save_file(usual, folder / "weights.safetensors")
        # It leaves the file for its owner alone, where the others follow the umask.
        (folder / "weights.safetensors").chmod(folder.parent.stat().st_mode & 0o666)
    if unusual := {name: array for name, array in weights.items() if name not in usual}:
        _save_npz(folder / "weights.npz", unusual)
    return sorted(file.name for file in folder.iterdir())


def _save_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Unlike `np.savez`, it takes any key, and writes the same bytes at any time."""
    import zipfile

    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                np.save(file, array)


def _write_cases(folder: Path, exported: Exported, cases: Mapping[str, Case]) -> str:
    """Gives the suite. JSON's way to write these values is TOML's too."""

    def written(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    def table(header: str, **values: object) -> str:
        return header + "\n" + "".join(f"{key} = {written(value)}\n" for key, value in values.items())

    flags = [*(f"--bind={file}" for file in exported.weights), *dim_flags(exported.dims)]
    common = {"module": exported.module, "target": exported.target, "flags": flags, "pin": "results", "reference": True}
    tables = ["# Compares the compiled module with the framework's own results.\n", table("[defaults]", **common)]
    for name, case in cases.items():
        inputs, golden = f"{name}.inputs.npz", f"{name}.results.npz"
        _save_npz(folder / inputs, {f"arr_{index}": array for index, array in enumerate(case.inputs)})
        _save_npz(folder / golden, case.results)
        tables.append(table("[[case]]", name=name, inputs=[inputs], golden=golden, rtol=case.rtol, atol=case.atol))
        tables[-1] += "".join(f"atol_of.{written(result)} = {atol}\n" for result, atol in case.atols.items())
    return "\n".join(tables)
