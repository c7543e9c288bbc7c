"""How arrays nest in a function's arguments and results.

`export` describes that in JSON, which the module carries into the manifest. `load` follows it, with or without the
framework. Each node has a `kind`:

- `array`, with its `name` in the manifest.
- `static`: any other leaf. In an argument it has the `text` that the model was exported for. In a result it has its
  `value`, or is `like` a node of the arguments.
- `tuple`, `list`, `dict` and `class`, with `keys` and `items`. A `class` has its `type`. In a result it says
  whether it `is_tuple`, which node of the arguments it is `like`, and whether its constructor takes its `keywords`.

A node of the arguments that a result may be like has a `number`.
"""

import collections
import functools
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ._arrays import is_array, is_number

Node = dict[str, Any]


class Record(dict[Any, Any]):
    """A result of a class that cannot be rebuilt. Its fields are both keys and attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Container(NamedTuple):
    """One level of a tree."""

    keys: list[Any]
    items: list[Any]
    #: Makes its like of other items.
    join: Callable[[list[Any]], Any]
    #: Equal for two containers that differ only in their items.
    form: object


def split(value: Any) -> Container | None:
    """None for a leaf. Dictionaries are in the order of their keys, as in JAX."""
    kind = type(value)
    if kind in (tuple, list):
        return Container(list(range(len(value))), list(value), kind, kind)
    if kind is dict:
        keys = sorted(value)
        return Container(keys, [value[key] for key in keys], lambda items: dict(zip(keys, items)), kind)
    if value is None or is_array(value):
        return None
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return Container(list(kind._fields), list(value), kind._make, kind)
    for module in ("jax.tree_util", "torch.utils._pytree"):
        if trees := sys.modules.get(module):
            leaves, form = trees.tree_flatten_with_path(value, is_leaf=lambda item: item is not value)
            if all(path for path, _ in leaves):
                keys = [_key(path[0]) for path, _ in leaves]
                return Container(keys, [item for _, item in leaves], form.unflatten, form)
    # A tokenizer's output, for one.
    if isinstance(value, Mapping):
        return split(dict(value))
    return None


def _key(entry: Any) -> Any:
    return next(getattr(entry, field) for field in ("name", "key", "idx") if hasattr(entry, field))


def static_text(value: object) -> str:
    """The same in every process."""
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _child_name(name: str, kind: str, key: object) -> str:
    """As JAX writes it."""
    return f"{name}.{key}" if kind == "class" and isinstance(key, str) and key.isidentifier() else f"{name}[{key!r}]"


def _container_node(value: Any, container: Container, name: str, describe: Callable[[Any, str], Node]) -> Node:
    kind = container.form.__name__ if container.form in (tuple, list, dict) else "class"
    if odd := [key for key in container.keys if type(key) not in (str, int, float, bool, type(None))]:
        raise TypeError(f"{name} has the key {odd[0]!r}, but a key must be text or a number")
    items = [describe(item, _child_name(name, kind, key)) for key, item in zip(container.keys, container.items)]
    named = {"type": [type(value).__module__, type(value).__qualname__]} if kind == "class" else {}
    return {"kind": kind, "keys": container.keys, "items": items, **named}


class Describer:
    """Describes the arguments of an example call, and then its results."""

    def __init__(self, numbers_are_arrays: bool) -> None:
        self._numbers_are_arrays = numbers_are_arrays
        #: The arguments' static leaves and the forms of their classes, by their numbers.
        self._known: list[object] = []

    def static(self, value: object) -> Node:
        self._known.append(value)
        return {"kind": "static", "text": static_text(value), "number": len(self._known) - 1}

    def argument(self, value: Any, name: str, arrays: dict[str, Any]) -> Node:
        """Adds its arrays to `arrays`."""
        if is_array(value) or (self._numbers_are_arrays and is_number(value)):
            arrays[name] = value
            return {"kind": "array", "name": name}
        if container := split(value):
            node = _container_node(value, container, name, lambda item, path: self.argument(item, path, arrays))
            if node["kind"] == "class":
                self._known.append(container.form)
                node["number"] = len(self._known) - 1
            return node
        # An object may hide arrays, which would be taken for constants.
        if hasattr(value, "__dict__") and not callable(value) and any(map(is_array, vars(value).values())):
            raise TypeError(
                f"{name} is a {type(value).__qualname__}, which holds arrays but is not registered as a pytree; "
                "register its class, or name the argument in static= to build its values in"
            )
        return self.static(value)

    def result(self, value: Any, name: str, arrays: dict[str, Any]) -> Node:
        """Adds its arrays to `arrays`."""
        if is_array(value):
            arrays[name] = value
            return {"kind": "array", "name": name}
        if container := split(value):
            node = _container_node(value, container, name, lambda item, path: self.result(item, path, arrays))
            if node["kind"] == "class":
                node["is_tuple"] = isinstance(value, tuple)
                node["keywords"] = _takes_keywords(type(value), container)
                node["like"] = self._number(lambda form: type(form) is type(container.form) and form == container.form)
            return node
        if type(value) in (type(None), str, bool, int, float):
            return {"kind": "static", "value": value}
        if (number := self._number(lambda known: known is value)) is not None:
            return {"kind": "static", "like": number}
        raise TypeError(f"{name} is a {type(value).__qualname__}, which is neither an array nor a pytree")

    def _number(self, matches: Callable[[object], bool]) -> int | None:
        return next((number for number, known in enumerate(self._known) if matches(known)), None)


def _takes_keywords(kind: type, container: Container) -> bool:
    try:
        made = split(kind(**dict(zip(container.keys, container.items))))
    except Exception:  # noqa: BLE001 - The class may object in any way.
        return False
    return made is not None and made.form == container.form and all(a is b for a, b in zip(made.items, container.items))


def replace_arrays(node: Node, value: Any, arrays: Mapping[str, Any]) -> Any:
    """The argument that `node` describes, with other arrays in it."""
    if node["kind"] == "array":
        return arrays[node["name"]]
    if node["kind"] == "static":
        return value
    container = split(value)
    assert container
    return container.join([replace_arrays(*pair, arrays) for pair in zip(node["items"], container.items)])


def gather(node: Node, value: Any, name: str, arrays: dict[str, Any], known: dict[int, Any]) -> None:
    """Adds the arrays of a call's argument to `arrays`, and what a result may be like to `known`."""
    kind = node["kind"]
    if kind == "array":
        arrays[node["name"]] = value
    elif kind == "static":
        if static_text(value) != node["text"]:
            raise ValueError(f"{name} is {static_text(value)}, but the model was exported for {node['text']}")
        known[node["number"]] = value
    else:
        keys, container = node["keys"], split(value)
        if container is None:
            raise TypeError(f"{name} is a {type(value).__qualname__}, but the model takes a {_noun(node)}")
        # A plain tuple or dictionary may stand for a class, whose framework need not be installed.
        is_positional = kind == "class" and container.form in (tuple, list) and len(container.keys) == len(keys)
        items = dict(zip(keys if is_positional else container.keys, container.items))
        if items.keys() != set(keys):
            raise TypeError(f"{name} has the keys {container.keys}, but the model takes a {_noun(node)} with {keys}")
        if kind == "class" and container.form not in (tuple, list, dict):
            known[node["number"]] = container.join
        for key, item in zip(keys, node["items"]):
            gather(item, items[key], _child_name(name, kind, key), arrays, known)


def _noun(node: Node) -> str:
    return str(node["type"][1] if node["kind"] == "class" else node["kind"])


def build(node: Node, arrays: Iterator[Any], known: Mapping[int, Any]) -> Any:
    """The result that `node` describes."""
    kind = node["kind"]
    if kind == "array":
        return next(arrays)
    if kind == "static":
        return node["value"] if "value" in node else known.get(node["like"])
    items = [build(item, arrays, known) for item in node["items"]]
    if kind in ("tuple", "list"):
        return tuple(items) if kind == "tuple" else items
    fields = dict(zip(node["keys"], items))
    if kind == "dict":
        return fields
    if node["like"] in known:
        return known[node["like"]](items)
    module, path = node["type"]
    imported = functools.reduce(
        lambda owner, step: getattr(owner, step, None), path.split("."), sys.modules.get(module)
    )
    if node["keywords"] and isinstance(imported, type):
        return imported(**fields)
    return _named_tuple(path, tuple(fields))(*items) if node["is_tuple"] else Record(fields)


@functools.cache
def _named_tuple(path: str, fields: Sequence[str]) -> Any:
    return collections.namedtuple(path.rpartition(".")[2], fields, rename=True)


def array_names(node: Node) -> Iterator[str]:
    if node["kind"] == "array":
        yield node["name"]
    for item in node.get("items", ()):
        yield from array_names(item)
