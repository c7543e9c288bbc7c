"""What each framework's front end makes of a model."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Arrays = Mapping[str, Any]


class Mistraced(ValueError):
    """The traced function is not the model."""


@dataclass
class Program:
    #: By their names in the module, which no input has.
    weights: dict[str, Any]
    #: A JAX function from the weights and the inputs, together, to the results.
    function: Callable[[Arrays], Arrays]
    #: The same function as the framework itself computes it, on NumPy's arrays.
    reference: Callable[[Arrays], dict[str, np.ndarray]]
    #: The inputs that results may overwrite.
    donated: set[str] = field(default_factory=set)
    #: The arrays that the function may close over, as their names by their `id`.
    closed_over: dict[int, str] = field(default_factory=dict)
    #: Raises `Mistraced` unless tracing has kept the reference's results for these arrays.
    check_trace: Callable[[Arrays, Arrays], None] = lambda arrays, results: None
    #: JAX's settings for tracing the function.
    settings: Callable[[], AbstractContextManager[Any]] = nullcontext


def unique_name(name: str, *taken: Mapping[str, Any]) -> str:
    while any(name in names for names in taken):
        name = f"model.{name}"
    return name
