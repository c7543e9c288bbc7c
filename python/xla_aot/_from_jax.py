"""A JAX function, or a model that is a pytree, as those of Flax NNX and Equinox are."""

import functools
import inspect
import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.lax import lax

from ._arrays import is_array, to_numpy
from ._call import Argument, Call
from ._program import Arrays, Program, unique_name
from ._structure import array_names, is_from_equinox


def call_of(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    weights: Collection[Argument],
    static: Collection[Argument],
) -> tuple[Any, Call]:
    """Gives the function to call too, which for Flax Linen is the module's `apply`."""
    linen = sys.modules.get("flax.linen")
    if linen and isinstance(function, linen.Module) and function.scope is None:
        function, weights = _apply_of(function, kwargs), [0, *weights]
    if settings := getattr(function, "_jit_info", None):
        static = [*static, *_given(settings.static_argnums, settings.static_argnames, args, kwargs)]
    # Under `filter_jit`, as in a model of Equinox's own, a number is static.
    is_filtered = is_from_equinox(function)
    return function, Call(function, args, kwargs, weights, static, numbers_are_arrays=not is_filtered)


def _apply_of(module: Any, kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    """A Linen module's `apply`, with the names of the arguments that it passes on."""
    if "method" in kwargs:
        return module.apply
    own = [it for it in inspect.signature(module.__call__).parameters.values() if it.kind != it.VAR_KEYWORD]
    first = inspect.Parameter("variables", inspect.Parameter.POSITIONAL_ONLY)
    apply: Any = functools.partial(module.apply)
    apply.__signature__ = inspect.Signature([first, *own, inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)])
    return apply


def _given(positions: Sequence[int], names: Sequence[str], args: Sequence[Any], kwargs: Arrays) -> list[Argument]:
    """Which of those that `jax.jit` was told of are in the call."""
    given = [at % len(args) for at in positions if -len(args) <= at < len(args)]
    return [*given, *(name for name in names if name in kwargs)]


def program_of(function: Any, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Program:
    # Equinox makes a pytree of a method, but Python does not.
    model, method = (function.__self__, function.__func__) if inspect.ismethod(function) else (function, None)
    paths, form = jax.tree.flatten_with_path(model)
    weights: dict[str, Any] = dict(call.weights)
    names: dict[int, str] = {}
    for path, leaf in paths:
        # Tied weights are stored once.
        if is_array(leaf) and id(leaf) not in names:
            names[id(leaf)] = name = unique_name(_checkpoint_key(path), call.inputs, weights)
            weights[name] = leaf

    def run(arrays: Arrays) -> Arrays:
        leaves = [arrays[names[id(leaf)]] if id(leaf) in names else leaf for _, leaf in paths]
        copy = form.unflatten(leaves)
        results = call.run(functools.partial(method, copy) if method else copy, arrays)
        for (path, after), before in zip(jax.tree.leaves_with_path(copy), leaves):
            if after is not before and is_array(before):
                raise ValueError(
                    f"the model changes its {_checkpoint_key(path)} when it is called, but weights are constant; "
                    "call its eval(), or export a function that takes its state and returns the new one"
                )
        return results

    @jax.jit
    def run_in_order(arrays: Arrays) -> Arrays:
        return OrderedDict(run(arrays))

    def reference(arrays: Arrays) -> dict[str, np.ndarray]:
        cpu, examples = jax.devices("cpu")[0], weights | call.inputs
        with jax.default_device(cpu):
            placed = {name: _like(examples[name], jax.device_put(array, cpu)) for name, array in arrays.items()}
            return {name: to_numpy(array) for name, array in run_in_order(placed).items()}

    donated = set()
    if settings := getattr(function, "_jit_info", None):
        arguments = call.names(_given(settings.donate_argnums, settings.donate_argnames, args, kwargs), "donate")
        donated = {it for name, node in call.structure["arguments"] if name in arguments for it in array_names(node)}
    return Program(weights, run, reference, donated, _closed_over(function))


def _like(example: Any, array: jax.Array) -> Any:
    """Gives back what NumPy has lost: that it is a random key, or has a weak type, as Python's numbers do."""
    aval = jax.typeof(example)
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(example))
    return lax._convert_element_type(array, aval.dtype, weak_type=True) if aval.weak_type else array


def _checkpoint_key(path: Any) -> str:
    """An NNX variable holds its array in the attribute `value`, which its checkpoints leave out."""
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


def _closed_over(function: Callable[..., Any]) -> dict[int, str]:
    """Looks in the variables that the function itself names, and in the arguments of a partial application."""
    function, variables = inspect.unwrap(function), {}
    if isinstance(function, functools.partial):
        variables = inspect.signature(function.func).bind_partial(*function.args, **function.keywords).arguments
    elif inspect.isfunction(function):
        found = inspect.getclosurevars(function)
        variables = {**found.globals, **found.nonlocals}
    names: dict[int, str] = {}
    for name, value in variables.items():
        try:
            leaves = jax.tree.leaves_with_path({name: value})
        except (TypeError, ValueError):
            # Its keys cannot be sorted, so it keeps no arrays in JAX's way.
            continue
        names |= {id(leaf): _checkpoint_key(path) for path, leaf in leaves if is_array(leaf)}
    return names
