"""The arrays of NumPy, JAX and PyTorch. A framework that is not imported has made none, so none is imported here."""

import sys
from typing import Any

import numpy as np


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_array(value: object) -> bool:
    is_jax = "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)
    return is_jax or isinstance(value, np.ndarray | np.generic) or is_tensor(value)


def is_number(value: object) -> bool:
    return type(value) in (bool, int, float, complex)


def to_numpy(array: Any) -> np.ndarray:
    """A view, if the array is in the host's memory. A random key of JAX's gives its integers."""
    if is_tensor(array):
        tensor, name = array.detach().cpu().resolve_conj().resolve_neg(), str(array.dtype).removeprefix("torch.")
        # PyTorch does not know that ml_dtypes gives NumPy these types, under the same names.
        if name.startswith(("bfloat", "float8")):
            bits = getattr(sys.modules["torch"], f"uint{8 * tensor.element_size()}")
            return tensor.view(bits).numpy().view(name)
        return tensor.numpy()
    if (jax := sys.modules.get("jax")) and isinstance(array, jax.Array):
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        array = jax.random.key_data(array) if is_key else array
    return np.asarray(array)


def as_type(value: Any, dtype: np.dtype, name: str) -> np.ndarray:
    """The argument `name` as a dense array. It is widened, or narrowed from 64 bits as by JAX, but never wrapped."""
    array = value if type(value) is np.ndarray else to_numpy(value)
    if array.dtype != dtype:
        given = array.dtype
        is_narrowed = (given.kind, given.itemsize) == (dtype.kind, 2 * dtype.itemsize) and given.name in _WIDEST
        # Python's numbers have no width of their own.
        is_weak = not is_array(value) and (
            given.kind in "iu" or (given.kind in "fc" and _kind(dtype) in (given.kind, "c"))
        )
        if not (is_narrowed or is_weak or np.can_cast(given, dtype)):
            raise TypeError(f"{name} is {given}, but the model takes {dtype}")
        converted = array.astype(dtype)
        if _kind(dtype) in "biu" and not np.array_equal(converted, array):
            raise OverflowError(f"{name} has a value that does not fit in {dtype}, which the model takes")
        array = converted
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


_WIDEST = ("int64", "uint64", "float64", "complex128")


def _kind(dtype: np.dtype) -> str:
    """NumPy's letter, which most of ml_dtypes' types lack."""
    return "f" if "float" in dtype.name else "i" if "int" in dtype.name else dtype.kind
