"""What the plugin calls to reach Python's callbacks and FFI targets. src/pjrt/hooks.rs has the other side."""

import ctypes
import math
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from jax._src.lib import xla_client

from ._dtypes import DTYPES


class _Span(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("count", ctypes.c_size_t))

    def items(self, item: Any) -> Any:
        return (item * self.count).from_address(self.start) if self.count else ()

    def text(self) -> str:
        return ctypes.string_at(self.start, self.count).decode()


class _Array(ctypes.Structure):
    _fields_ = (("type", _Span), ("dims", _Span), ("data", ctypes.c_void_p))

    def view(self) -> np.ndarray:
        """It must not outlive the hook's call."""
        dtype, dims = DTYPES[self.type.text()], tuple(self.dims.items(ctypes.c_int64))
        memory = _Span(self.data, math.prod(dims) * dtype.itemsize).items(ctypes.c_byte)
        return np.frombuffer(memory or bytearray(), dtype).reshape(dims)


_Fail = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _Span)

#: JAX keeps each callback for as long as its executable.
_callbacks: weakref.WeakValueDictionary[int, Callable[..., Any]] = weakref.WeakValueDictionary()

#: The handlers that are registered for our platform by its name.
_targets: dict[str, Any] = {}


def key_of(callback: Callable[..., Any]) -> int:
    if callback.__module__ == "jax._src.buffer_callback":
        raise NotImplementedError("the xla_aot plugin does not have buffer_callback; use pure_callback or io_callback")
    _callbacks[id(callback)] = callback
    return id(callback)


def register_target(name: str, handler: Any, *_: Any) -> None:
    _targets[name] = handler


def addresses() -> dict[str, Any]:
    """The client's options that name the hooks."""
    hooks = {"call_back": _call_back, "find_target": _find_target}
    return {name: ctypes.cast(hook, ctypes.c_void_p).value for name, hook in hooks.items()}


@ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint64, ctypes.POINTER(_Span), ctypes.POINTER(_Span), _Fail, ctypes.c_void_p)
def _call_back(key: int, operands: Any, results: Any, fail: Any, failure: int) -> bool:
    try:
        callback = _callbacks[key]
        # An ordered callback takes a token first and returns it. Ours have no values.
        tokens = [None] * callback.__code__.co_argcount
        # The function may keep its arguments.
        values = callback(*tokens, *(operand.view().copy() for operand in operands[0].items(_Array)))
        for result, value in zip(results[0].items(_Array), values[len(tokens) :], strict=True):
            result.view()[...] = value
    except BaseException:  # noqa: BLE001 - No exception can pass through compiled code, so it goes as text.
        message = ctypes.create_string_buffer(traceback.format_exc().encode(errors="replace"))
        fail(failure, _Span(ctypes.addressof(message), len(message) - 1))
        return False
    return True


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.POINTER(_Span))
def _find_target(name: Any) -> int:
    try:
        handler = {**xla_client.custom_call_targets("Host"), **_targets}[name[0].text()]
        # A handler with several stages is a dictionary of them.
        capsule = handler["execute"] if isinstance(handler, dict) else handler
        return int(_capsule_pointer(capsule, _capsule_name(capsule)))
    except BaseException:  # noqa: BLE001 - ctypes would return an undefined address.
        return 0
