"""The C runtime, through ctypes, which releases the GIL in each call. src/c_library/xla_aot_runtime.h describes it."""

import ctypes
import functools
import itertools
import math
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import _installation
from ._dtypes import DTYPES
from ._errors import Error

Shape = tuple[int, ...]


class _LoadOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("emulate", c_size_t), ("gpu", c_size_t), ("threads", c_size_t))


class _LaunchOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("stream", c_void_p), ("seed", c_uint64), ("sizes", POINTER(c_int64)))


class _ArrayInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_char_p),
        ("rank", c_size_t),
        ("dims", POINTER(c_int64)),
        ("bytes", c_size_t),
        ("alias", c_ssize_t),
    )


#: The type of each function's result, and those of its parameters. An `int` is a status.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "load": (c_int, c_char_p, c_void_p, c_void_p),
    "entry": (c_int, c_void_p, c_char_p, c_void_p),
    "unload": (None, c_void_p),
    "parameter": (POINTER(_ArrayInfo), c_void_p, c_size_t),
    "result": (POINTER(_ArrayInfo), c_void_p, c_size_t),
    "dimension": (c_void_p, c_void_p, c_size_t),
    "scratch_bytes": (c_size_t, c_void_p),
    "sizes_for": (c_int, c_void_p, c_void_p, c_void_p),
    "parameter_at": (c_int, c_void_p, c_size_t, c_void_p, c_void_p, c_void_p),
    "result_at": (c_int, c_void_p, c_size_t, c_void_p, c_void_p, c_void_p),
    "launch": (c_int, c_void_p, c_void_p, c_void_p, c_void_p, c_void_p),
    "allocate": (c_int, c_void_p, c_size_t, c_void_p),
    "free": (c_int, c_void_p, c_void_p),
    "upload": (c_int, c_void_p, c_void_p, c_void_p, c_size_t),
    "download": (c_int, c_void_p, c_void_p, c_void_p, c_size_t),
}

#: How many sets of shapes an entry remembers having checked.
_MOST_PLANS = 256


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(os.fspath(_installation.library()))

    def check(status: int, *_: object) -> Any:
        if status:
            raise Error(library.xla_aot_last_error().decode(errors="replace"), status)

    for name, (result, *parameters) in _FUNCTIONS.items():
        function = getattr(library, f"xla_aot_{name}")
        function.restype, function.argtypes = result, parameters
        if result is c_int:
            function.errcheck = check
    return library


class Port(NamedTuple):
    """A parameter or a result, with its greatest sizes."""

    name: str
    dtype: np.dtype
    shape: Shape


class _Plan(NamedTuple):
    """What the shapes of a call's arguments decide."""

    options: _LaunchOptions
    result_shapes: list[Shape]


class Entry:
    """One entry of a loaded artifact. Threads may launch it at the same time."""

    def __init__(self, handle: c_void_p, on_host: bool) -> None:
        self._handle, self._on_host, self._c = handle, on_host, _library()
        # A daemon thread may still be in a launch when the interpreter exits.
        weakref.finalize(self, self._c.xla_aot_unload, handle).atexit = False
        self.parameters, self.results = self._ports(self._c.xla_aot_parameter), self._ports(self._c.xla_aot_result)
        self._plans: dict[tuple[Shape, ...], _Plan] = {}
        #: Each launch takes one, and puts it back.
        self._scratches: list[c_void_p] = []

    @staticmethod
    def load(folder: Path, on_host: bool, *, emulate: bool, gpu: int, threads: int) -> "Entry":
        handle, options = c_void_p(), _LoadOptions(ctypes.sizeof(_LoadOptions), emulate, gpu, threads)
        _library().xla_aot_load(os.fsencode(folder), byref(options), byref(handle))
        return Entry(handle, on_host)

    def sibling(self, name: str) -> "Entry":
        handle = c_void_p()
        self._c.xla_aot_entry(self._handle, name.encode(), byref(handle))
        return Entry(handle, self._on_host)

    def _listed(self, function: Any) -> list[Any]:
        return list(itertools.takewhile(bool, (function(self._handle, index) for index in itertools.count())))

    def _ports(self, function: Any) -> list[Port]:
        ports = []
        for info in (pointer.contents for pointer in self._listed(function)):
            ports.append(port := Port(info.name.decode(), DTYPES[info.type.decode()], tuple(info.dims[: info.rank])))
            if info.bytes != math.prod(port.shape) * port.dtype.itemsize:
                raise Error("the model has an array whose size depends on its data, which only C and Rust can pass")
        return ports

    def _plan(self, shapes: tuple[Shape, ...]) -> _Plan:
        def refusal(port: Port, shape: Shape, wanted: object) -> ValueError:
            return ValueError(f"{port.name} has the shape {shape}, but the model takes {wanted}")

        def shape_at(function: Any, index: int, port: Port) -> Shape:
            dims = (c_int64 * len(port.shape))()
            function(self._handle, index, sizes, dims, None)
            return tuple(dims)

        for port, shape in zip(self.parameters, shapes):
            if len(shape) != len(port.shape):
                raise refusal(port, shape, f"{len(port.shape)} dimensions")
        sizes = (c_int64 * len(self._listed(self._c.xla_aot_dimension)))()
        all_dims = [(c_int64 * len(shape))(*shape) for shape in shapes]
        try:
            self._c.xla_aot_sizes_for(self._handle, (c_void_p * len(shapes))(*map(ctypes.addressof, all_dims)), sizes)
        except Error as error:
            raise ValueError(error) from None
        for index, (port, shape) in enumerate(zip(self.parameters, shapes)):
            if shape != (wanted := shape_at(self._c.xla_aot_parameter_at, index, port)):
                raise refusal(port, shape, wanted)
        results = [shape_at(self._c.xla_aot_result_at, index, port) for index, port in enumerate(self.results)]
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[shapes] = plan = _Plan(_LaunchOptions(ctypes.sizeof(_LaunchOptions), None, 0, sizes), results)
        return plan

    def _allocate(self, size: int) -> c_void_p:
        memory = c_void_p()
        self._c.xla_aot_allocate(self._handle, size, byref(memory))
        return memory

    @contextmanager
    def _on_device(self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> Iterator[list[c_void_p]]:
        """Gives a place on the GPU for each array. The arguments are copied there, and then the results back."""
        places: list[c_void_p] = []
        try:
            places.extend(self._allocate(array.nbytes) for array in (*arguments, *results))
            for place, array in zip(places, arguments):
                self._c.xla_aot_upload(self._handle, place, array.ctypes.data, array.nbytes)
            yield places
            for place, array in zip(places[len(arguments) :], results):
                self._c.xla_aot_download(self._handle, array.ctypes.data, place, array.nbytes)
        finally:
            for place in places:
                self._c.xla_aot_free(self._handle, place)

    def launch(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The arguments are dense and aligned, and have their parameters' types. They are only read."""
        shapes = tuple([array.shape for array in arguments])
        plan = self._plans.get(shapes) or self._plan(shapes)
        results = [np.empty(shape, port.dtype) for shape, port in zip(plan.result_shapes, self.results)]
        if self._on_host:
            self._launch_at([array.ctypes.data for array in (*arguments, *results)], plan)
        else:
            with self._on_device(arguments, results) as places:
                self._launch_at(places, plan)
        return results

    def _launch_at(self, addresses: Sequence[Any], plan: _Plan) -> None:
        table = (c_void_p * len(addresses))(*addresses)
        results = byref(table, len(self.parameters) * ctypes.sizeof(c_void_p))
        try:
            scratch = self._scratches.pop()
        except IndexError:
            scratch = self._allocate(self._c.xla_aot_scratch_bytes(self._handle))
        try:
            self._c.xla_aot_launch(self._handle, table, results, scratch, byref(plan.options))
        finally:
            self._scratches.append(scratch)
