"""A PyTorch module, which `torch.export` makes a graph of, and torchax a JAX function."""

import functools
import inspect
import itertools
import warnings
from collections.abc import Mapping
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torchax.ops.jaten  # noqa: F401 - It registers the operations.
from torch._decomp import decompositions as torch_decompositions
from torch.export.graph_signature import InputKind, OutputKind
from torchax import decompositions
from torchax.export import JaxInterpreter
from torchax.ops import mappings, ops_registry

from ._arrays import is_tensor, to_numpy
from ._call import Call, changed_in_place
from ._program import Arrays, Mistraced, Program, unique_name
from ._shapes import Shapes, size_at


class _Flat(torch.nn.Module):
    """Takes and returns only tensors, so `torch.export` need not know the classes of the arguments and results."""

    def __init__(self, function: Any, call: Call) -> None:
        super().__init__()
        self.model = function.__self__ if inspect.ismethod(function) else function
        self.run = lambda arrays: call.run(function, arrays)
        self.names = list(call.inputs)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.run(dict(zip(self.names, inputs))).values())


class _Interpreter(JaxInterpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(target, torch._ops.OpOverload):
            known = ops_registry.all_aten_ops
            operation = known.get(target) or known.get(target.overloadpacket)
            if not (operation and operation.is_jax_function) or operation.needs_env:
                is_random = torch.Tag.nondeterministic_seeded in target.tags
                advice = "; if it is part of a dropout, call the module's eval()" if is_random else ""
                raise NotImplementedError(f"torchax cannot export PyTorch's operation {target}{advice}")
            # torchax would make a number of a variable size. `run_node` gives the result its type.
            if target.overloadpacket is torch.ops.aten.arange and any(map(jax.export.is_symbolic_dim, args)):
                kwargs = {}
        return super().call_function(target, args, kwargs)

    def run_node(self, node: Any) -> Any:
        """JAX promotes types otherwise, so each value is given the one that it has in PyTorch."""

        def convert(value: Any, example: Any) -> Any:
            if isinstance(example, tuple | list) and isinstance(value, tuple | list):
                return [*map(convert, value, example), *value[len(example) :]]
            if value is None or not is_tensor(example):
                return value
            return jnp.asarray(value).astype(mappings.t2j_dtype(example.dtype))

        return convert(super().run_node(node), node.meta.get("val"))


def program_of(function: Any, call: Call, shapes: Shapes) -> Program:
    flat = _Flat(function, call)
    _refuse_training(flat)

    # PyTorch takes a size of 1 for a fixed one.
    sizes = {name: min(most, max(shapes.example[name], 2)) for name, (_, most) in shapes.ranges.items()}
    example = tuple(map(_copy_to_tensor, shapes.resize(call.inputs, sizes).values()))
    with (
        torch.no_grad(),
        warnings.catch_warnings(),
        mock.patch.object(torch_decompositions, "one_layer_lstm", _lstm_layer),
    ):
        # PyTorch warns of its own use of what it has deprecated.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        exported = torch.export.export(flat, example, dynamic_shapes=_dynamic_shapes(shapes), strict=False)
        exported = _decomposed(_decomposed(exported, None), decompositions.DECOMPOSITIONS)
    for spec in exported.graph_signature.output_specs:
        if spec.kind == OutputKind.BUFFER_MUTATION:
            raise ValueError(
                f"the module changes its {spec.target.removeprefix('model.')} when it is called, but weights are "
                "constant; call its eval(), or make that state an argument and a result"
            )
        if spec.kind == OutputKind.USER_INPUT_MUTATION and spec.arg.name not in exported.graph_signature.user_outputs:
            raise changed_in_place(flat.names[exported.graph_signature.user_inputs.index(spec.target)])
    weights, names = _weights(exported, call)
    is_result = [spec.kind == OutputKind.USER_OUTPUT for spec in exported.graph_signature.output_specs]

    def run(arrays: Arrays) -> Arrays:
        values = _Interpreter(exported.graph_module).run(*[arrays[name] for name in names], enable_io_processing=False)
        return dict(zip(call.result_names, itertools.compress(values, is_result), strict=True))

    def reference(arrays: Arrays) -> dict[str, np.ndarray]:
        own = {name for name, _ in (*flat.named_parameters(), *flat.named_buffers())}
        targets = (spec.target for spec in exported.graph_signature.input_specs)
        # Lifted constants are not the module's to replace, and PyTorch replaces tied weights together.
        state = {target: _copy_to_tensor(arrays[name]) for target, name in zip(targets, names) if target in own}
        with torch.no_grad():
            results = torch.func.functional_call(flat, state, tuple(_copy_to_tensor(arrays[it]) for it in call.inputs))
        return dict(zip(call.result_names, map(to_numpy, results), strict=True))

    def check_trace(arrays: Arrays, results: Arrays) -> None:
        with torch.no_grad():
            values = exported.graph_module(*[_copy_to_tensor(arrays[name]) for name in names])
        for (name, result), traced in zip(results.items(), itertools.compress(values, is_result), strict=True):
            if not _are_alike(_copy_to_tensor(result), traced):
                given = {name: np.shape(arrays[name]) for name in call.inputs}
                raise Mistraced(
                    f"for the shapes {given}, the graph from torch.export gives another {name} than the module; if "
                    "the module treats a size of 1 specially, as squeeze() does, start that range at 2"
                )

    # PyTorch's indices have 64 bits.
    return Program(weights, run, reference, check_trace=check_trace, settings=functools.partial(jax.enable_x64, True))


def _decomposed(exported: Any, table: Any) -> Any:
    # Decomposed attention has other strides, with which a later view would be refused.
    for node in exported.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default
    exported.graph_module.recompile()
    return exported.run_decompositions(table)


_decomposed_lstm_layer = torch_decompositions.one_layer_lstm


def _lstm_layer(inputs: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's own leaves an extra dimension on the final state, unless the batch is 1."""
    outputs, final = _decomposed_lstm_layer(inputs, state, *args, **kwargs)
    return outputs, tuple(now.reshape(before.shape) for now, before in zip(final, state))


def _are_alike(expected: torch.Tensor, traced: torch.Tensor) -> bool:
    """Loosely, since this looks for another path through the code. The golden suite judges rounding."""
    if expected.shape != traced.shape:
        return False
    expected, traced = (it.to(torch.complex128).nan_to_num(0, 0, 0) for it in (expected, traced))
    return bool((expected - traced).norm() <= 0.05 * expected.norm() + 1e-3)


def _copy_to_tensor(array: Any) -> torch.Tensor:
    """A copy, since the module may change its arguments, and one array may be given for two."""
    copy = np.array(to_numpy(array), order="C")
    # PyTorch does not know NumPy's bfloat16 or its floats of 8 bits, but has its own under the same names.
    bits = copy.view(f"uint{8 * copy.itemsize}") if copy.dtype.name.startswith(("bfloat", "float8")) else copy
    return torch.from_numpy(bits).view(getattr(torch, copy.dtype.name))


def _refuse_training(flat: _Flat) -> None:
    for name, module in flat.named_modules():
        if isinstance(module, torch.nn.modules.dropout._DropoutNd) and module.training and module.p > 0:
            raise ValueError(f"{name} is in training mode, so its results are random; call the module's eval()")


def _dynamic_shapes(shapes: Shapes) -> Any:
    """With the ranges declared, PyTorch refuses a module whose Python code takes another path for some sizes
    above 1."""
    dims = {
        name: torch.export.Dim(name, min=least, max=most)
        for name, (least, most) in shapes.ranges.items()
        if most > least
    }

    def dim(size: Any) -> Any:
        variables = [] if isinstance(size, int) else [name for name in size._get_vars() if name in dims]
        if not variables:
            return torch.export.Dim.STATIC
        offset, one, two = (size_at(size, {**shapes.least, variables[0]: value}) for value in range(3))
        if len(variables) > 1 or two - one != one - offset:
            raise ValueError(f"torch.export takes only sizes such as 2*n + 1, so it cannot take {size}")
        return dims[variables[0]] if (offset, one) == (0, 1) else (one - offset) * dims[variables[0]] + offset

    return (tuple([dim(size) for size in shape] for shape in shapes.of.values()),) if dims else None


def _weights(exported: Any, call: Call) -> tuple[dict[str, Any], list[str]]:
    """Gives them under the keys of `state_dict()`, and the name of each of the graph's inputs."""
    state: Mapping[str, torch.Tensor] = {**exported.state_dict, **exported.constants}
    weights: dict[str, Any] = {}
    stored: dict[object, str] = {}
    names, inputs = [], iter(call.inputs)
    for spec in exported.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            names.append(next(inputs))
            continue
        tensor = state[spec.target]
        # Tied weights are stored once.
        identity = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if identity not in stored:
            stored[identity] = name = unique_name(spec.target.removeprefix("model."), call.inputs, weights)
            weights[name] = to_numpy(tensor)
        names.append(stored[identity])
    return weights, names
