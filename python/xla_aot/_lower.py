"""Lowers a program to a portable artifact of StableHLO.

This does what `jax.export` does, through the same private functions. But that refuses callbacks and FFI calls, which
xla-aot compiles, and puts closed-over arrays in the module, which may have only 2 GiB.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax._src import callback, config, core
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir

from ._arrays import is_number, to_numpy
from ._call import Call
from ._program import Program, unique_name
from ._shapes import Shapes


class Lowered(NamedTuple):
    module: bytes
    #: The program's, and the constants that JAX has hoisted.
    weights: dict[str, np.ndarray]
    #: Those of the weights and the inputs, which JAX may have narrowed to 32 bits.
    types: dict[str, np.dtype]


def lower(name: str, program: Program, call: Call, shapes: Shapes, platforms: Sequence[str]) -> Lowered:
    names = [*program.weights, *call.inputs]

    def function(*arrays: Any) -> tuple[Any, ...]:
        try:
            return tuple(program.function(dict(zip(names, arrays))).values())
        except (TypeError, IndexError) as error:
            if "Trace" in str(error) and (numbers := [name for name, it in call.inputs.items() if is_number(it)]):
                error.add_note(f"xla_aot: {numbers} are traced as arrays; to fix one's value, name it in static=")
            raise

    function.__name__ = name
    donated = [position for position, name in enumerate(names) if name in program.donated]
    parameters = mlir.LoweringParameters(for_export=True, hoist_constants_as_args=True)
    # Only a TPU's callbacks use XLA's shapes, which cannot have variable sizes.
    with program.settings(), mock.patch.object(callback, "_aval_to_xla_shape", _xla_shape_if_fixed):
        specs = [_spec(array, np.shape(array)) for array in program.weights.values()]
        specs += [_spec(array, shapes.of[name]) for name, array in call.inputs.items()]
        traced = jax.jit(function, keep_unused=True, donate_argnums=donated).trace(*specs)
        lowering = traced.lower(lowering_platforms=tuple(platforms), _private_parameters=parameters)._lowering
        arrays = {**program.weights, **call.inputs}
        constants: dict[str, Any] = {}
        for number, value in enumerate(lowering.const_args):
            key = program.closed_over.get(id(value)) or program.closed_over.get(id(getattr(value, "base", None)))
            constants[unique_name(key or f"constant{number}", arrays, constants)] = value
        avals = [*map(core.typeof, constants.values()), *jax.tree.leaves(traced.in_avals)]
        module = _entry_for_export(lowering, avals)
    _annotate(module, [*constants, *names], call.result_names, call.structure)
    types = dict(zip([*constants, *names], (core.physical_aval(aval).dtype for aval in avals), strict=True))
    weights = {
        name: to_numpy(value).astype(types[name], copy=False) for name, value in (constants | program.weights).items()
    }
    return Lowered(_export._module_to_bytecode(module), weights, types)


def _spec(array: Any, shape: tuple[Any, ...]) -> jax.ShapeDtypeStruct:
    aval = jax.typeof(array if isinstance(array, jax.Array | int | float | complex) else to_numpy(array))
    return jax.ShapeDtypeStruct(shape, aval.dtype, weak_type=aval.weak_type)


_xla_shape = callback._aval_to_xla_shape


def _xla_shape_if_fixed(aval: Any) -> Any:
    return _xla_shape(aval) if core.is_constant_shape(getattr(aval, "shape", ())) else None


def _entry_for_export(lowering: Any, avals: Sequence[Any]) -> Any:
    """A copy of the module whose `main` reads the variable sizes from its arguments, and checks them."""
    with mlir.make_ir_context() as context, ir.Location.unknown(context):
        module = ir.Module.parse(mlir.module_to_bytecode(lowering.stablehlo()))
        state = lowering.compile_args["shape_poly_state"]
        if not all(core.is_constant_shape(aval.shape) for aval in avals):
            module = _export._wrap_main_func(
                module,
                avals,
                args_kwargs_tree=jax.tree.structure((tuple(avals), {})),
                has_platform_index_argument=state.has_platform_index_argument,
                module_kept_var_idx=tuple(range(len(avals))),
                serialization_version=config.jax_export_calling_convention_version.value,
            )
        module.operation.attributes["jax.uses_shape_polymorphism"] = ir.BoolAttr.get(state.uses_dim_vars)
    return module


def _annotate(module: Any, parameters: Sequence[str], results: Sequence[str], structure: Mapping[str, Any]) -> None:
    """Names the arrays, which come after any tokens, and adds what the manifest keeps for `load`."""
    with module.context:
        main = ir.SymbolTable(module.operation)["main"]
        for argument, name in zip(reversed(list(main.arguments)), reversed(parameters)):
            argument.set_location(ir.Location.name(name))
        described = [{it.name: it.attr for it in attributes} for attributes in main.result_attrs]
        for attributes, name in zip(reversed(described), reversed(results)):
            attributes["jax.result_info"] = ir.StringAttr.get(name)
        main.result_attrs = ir.ArrayAttr.get([ir.DictAttr.get(attributes) for attributes in described])
        attributes = module.operation.attributes
        frontend = {it.name: it.attr for it in attributes.get("mhlo.frontend_attributes", ())}
        frontend["xla_aot.structure"] = ir.StringAttr.get(json.dumps(structure, separators=(",", ":")))
        attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(frontend)
