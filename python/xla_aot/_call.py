"""The example call that `export` is given, as a function of a flat list of arrays."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ._structure import Describer, Node, array_names, arrays_in_classes, replace_arrays

#: An argument's name or position.
Argument = str | int


class Call:
    """Sorts the arguments into weights, static values, and the arrays that each call of the artifact gives."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        weights: Collection[Argument],
        static: Collection[Argument],
        numbers_are_arrays: bool,
    ) -> None:
        self._positional, by_position = _positional_names(function, args, kwargs)
        self._values = {**dict(zip(self._positional, args)), **kwargs}
        weights, static = self.names(weights, "weights"), self.names(static, "static")
        self._describer = Describer()
        self._nodes: dict[str, Node] = {}
        #: By their names in the module.
        self.inputs: dict[str, Any] = {}
        self.weights: dict[str, Any] = {}
        for name in sorted(self._values, key=lambda name: [*by_position, name].index(name)):
            if name in static:
                self._nodes[name] = self._describer.static(self._values[name])
            else:
                arrays = self.weights if name in weights else self.inputs
                traces_numbers = numbers_are_arrays and name not in weights
                self._nodes[name] = self._describer.argument(self._values[name], name, arrays, traces_numbers)
        #: What `load` needs. It is complete once the function has been run.
        self.structure: dict[str, Any] = {
            "arguments": [(name, node) for name, node in self._nodes.items() if name not in weights],
            "positional": sum(name not in weights for name in by_position),
        }

    def names(self, arguments: Collection[Argument], option: str) -> set[str]:
        known: dict[Argument, str] = dict([*enumerate(self._positional), *zip(self._values, self._values)])
        for argument in arguments:
            if argument not in known:
                raise ValueError(f"{option}= names {argument!r}, but the arguments are {list(self._values)}")
        return {known[argument] for argument in arguments}

    def run(self, function: Callable[..., Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Calls `function` with these in place of the example's inputs and weights, and gives its arrays by name.

        The structure of the first call's result is taken to stand for all.
        """
        values = {name: replace_arrays(node, self._values[name], arrays) for name, node in self._nodes.items()}
        by_name = {name: value for name, value in values.items() if name not in self._positional}
        result = function(*[values[name] for name in self._positional], **by_name)
        results: dict[str, Any] = {}
        self.structure.setdefault("result", self._describer.result(result, "result", results))
        if not results:
            raise ValueError("the function returns no array, so there is nothing to compile")
        returned = set(map(id, results.values()))
        for argument, node in self._nodes.items():
            for name, now in arrays_in_classes(node, values[argument]):
                if now is not arrays[name] and id(now) not in returned:
                    raise changed_in_place(name)
        return results

    @property
    def result_names(self) -> list[str]:
        return list(array_names(self.structure["result"]))


def changed_in_place(name: str) -> ValueError:
    return ValueError(
        f"the function changes {name}, which compiled code cannot do to an argument; return it among the results, "
        "change a copy, or call the model's eval()"
    )


def _positional_names(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[str], list[str]]:
    """The names of `args`, and those of all the arguments that could have been given by position."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        signature = inspect.signature(lambda *arg, **kwargs: None)
    signature.bind(*args, **kwargs)
    names: list[str] = []
    for name, parameter in signature.parameters.items():
        if parameter.kind == parameter.VAR_POSITIONAL:
            names += [f"{name}{index}" for index in range(len(args) - len(names))]
            break
        if len(names) >= len(args) and (name not in kwargs or parameter.kind != parameter.POSITIONAL_OR_KEYWORD):
            break
        names.append(name)
    return names[: len(args)], names
