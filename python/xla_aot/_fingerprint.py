"""Tells whether a static value is the one that a model was exported for, even in another process."""

import dataclasses
import enum
import functools
import hashlib
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import is_array, to_numpy

_SCALARS = (type(None), bool, int, float, complex, str, bytes, enum.Enum, np.dtype, range, slice, type(...))


class Fingerprint:
    def __init__(self, value: object) -> None:
        #: Whether there is an array anywhere in the value.
        self.has_array = False
        self._open: set[int] = set()
        self.text = hashlib.sha256(self._describe(value).encode(errors="replace")).hexdigest()[:16]

    def _describe(self, value: Any) -> str:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, _SCALARS):
            return repr(value)
        if is_array(value):
            self.has_array, array = True, to_numpy(value)
            return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
        if id(value) in self._open:
            return "cycle"
        self._open.add(id(value))
        parts = [self._describe(part) for part in _parts(value)]
        self._open.remove(id(value))
        return repr(sorted(parts) if isinstance(value, set | frozenset | Mapping) else parts)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, tuple | list | set | frozenset):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isfunction(value):
        # Only a lambda needs its code to be told apart, and that changes with the version of Python.
        code = value.__code__
        body = [code.co_code, code.co_names, code.co_consts] if value.__name__ == "<lambda>" else []
        captured = inspect.getclosurevars(value).nonlocals.values() if value.__closure__ else ()
        return [value.__qualname__, *body, *(it for it in captured if isinstance(it, _SCALARS))]
    name = type(value).__qualname__
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [name, *(getattr(value, field.name, None) for field in dataclasses.fields(value))]
    # A class, a module, or a function that a framework has wrapped.
    if (callable(value) or inspect.ismodule(value)) and isinstance(getattr(value, "__name__", None), str):
        return [value.__name__, getattr(value, "__wrapped__", None)]
    return [name, getattr(value, "__dict__", None)]
