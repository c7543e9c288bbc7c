"""How arrays nest in a function's arguments and results.

`export` describes that in JSON, which the module carries into the manifest. `load` follows it, with or without the
framework. Each node has a `kind`:

- `array`, with its `name` in the manifest.
- `static`: any other leaf. In a result it has its `value`, or is `like` a node of the arguments.
- `tuple`, `list`, `dict` and `class`, with `keys` and `items`. A `class` has its `type`. In a result, a `dict` has the
  `order` of its keys, and a `class` says whether it `is_tuple`, which node of the arguments it is `like`, and whether
  its constructor takes its `keywords`.

In an argument, a `static` or a `class` has a `number`, by which a result may be like it. It also has the `fingerprint`
of its value or of its static fields, which a call must match, and a `text` of them for messages.
"""

import collections
import functools
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._arrays import is_array, is_number
from ._containers import PLAIN, Container, split
from ._fingerprint import Fingerprint

Node = dict[str, Any]


class Record(dict[Any, Any]):
    """A result of a class that cannot be rebuilt. Its fields are both keys and attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def _text(value: object) -> str:
    """Short, and with no address, so that an export is the same each time."""
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))[:100]


def _written_keys(container: Container) -> list[Any]:
    """As JSON can hold them."""
    return [key if type(key) in (str, int, float, bool, type(None)) else repr(key) for key in container.keys]


def _child_name(name: str, kind: str, key: object) -> str:
    """As JAX writes it."""
    return f"{name}.{key}" if kind == "class" and isinstance(key, str) and key.isidentifier() else f"{name}[{key!r}]"


def _container_node(value: Any, container: Container, name: str, describe: Callable[[Any, str], Node]) -> Node:
    kind = container.form.__name__ if container.form in PLAIN else "class"
    items = [describe(item, _child_name(name, kind, key)) for key, item in zip(container.keys, container.items)]
    named = {"type": [type(value).__module__, type(value).__qualname__]} if kind == "class" else {}
    return {"kind": kind, "keys": _written_keys(container), "items": items, **named}


class Describer:
    """Describes the arguments of an example call, and then its results."""

    def __init__(self) -> None:
        #: The arguments' static leaves and the forms of their classes, by their numbers.
        self._known: list[object] = []

    def static(self, value: object) -> Node:
        return {"kind": "static", **self._fixed(value, value)}

    def _fixed(self, known: object, value: object) -> Node:
        self._known.append(known)
        return {"number": len(self._known) - 1, "fingerprint": Fingerprint(value).text, "text": _text(value)}

    def argument(self, value: Any, name: str, arrays: dict[str, Any], numbers_are_arrays: bool) -> Node:
        """Adds its arrays to `arrays`."""
        if is_array(value) or (numbers_are_arrays and is_number(value)):
            arrays[name] = value
            return {"kind": "array", "name": name}
        if container := split(value):
            # Equinox keeps a model's settings among its leaves.
            numbers_are_arrays &= not is_from_equinox(value)
            node = _container_node(
                value, container, name, lambda item, path: self.argument(item, path, arrays, numbers_are_arrays)
            )
            return node | self._fixed(container.form, container.static_fields()) if node["kind"] == "class" else node
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            raise TypeError(f"{name} is a {type(value).__qualname__}, but the golden suite needs an array with values")
        if not callable(value) and Fingerprint(value).has_array:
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
            if node["keys"] != container.keys:
                raise TypeError(f"{name} has the keys {container.keys}, but a result's must be texts or numbers")
            if node["kind"] == "dict":
                node["order"] = list(value)
            if node["kind"] == "class":
                node["is_tuple"] = isinstance(value, tuple)
                node["keywords"] = _takes_keywords(type(value), container)
                node["like"] = self._number(lambda form: type(form) is type(container.form) and form == container.form)
            return node
        if type(value) in (type(None), str, bool, int, float):
            return {"kind": "static", "value": value}
        if (number := self._number(lambda known: known is value)) is not None:
            return {"kind": "static", "like": number}
        raise TypeError(
            f"{name} is a {type(value).__qualname__}, which is neither an array nor a pytree; leave it out of the "
            "results, as use_cache=False does for the cache of a model from Transformers"
        )

    def _number(self, matches: Callable[[object], bool]) -> int | None:
        return next((number for number, known in enumerate(self._known) if matches(known)), None)


def is_from_equinox(value: object) -> bool:
    """Whether it is one of Equinox's modules, as a function under `filter_jit` is too."""
    return "equinox" in sys.modules and isinstance(value, sys.modules["equinox"].Module)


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
        _check_fixed(node, value, f"{name} is")
        known[node["number"]] = value
    else:
        keys, container = node["keys"], split(value)
        if container is None:
            raise TypeError(f"{name} is a {type(value).__qualname__}, but the model takes a {_noun(node)}")
        # A plain tuple or dictionary may stand for a class, whose framework need not be installed.
        is_positional = kind == "class" and container.form in (tuple, list) and len(container.keys) == len(keys)
        items = dict(zip(keys if is_positional else _written_keys(container), container.items))
        if items.keys() != set(keys):
            raise TypeError(f"{name} has the keys {container.keys}, but the model takes a {_noun(node)} with {keys}")
        if kind == "class" and container.form not in PLAIN:
            # Comparing with the last call's form is quicker than a fingerprint.
            if type(last := node.get("accepted")) is not type(container.form) or last != container.form:
                _check_fixed(node, container.static_fields(), f"{name} has the static fields")
                node["accepted"] = container.form
            if container.keys == keys:
                known[node["number"]] = container.join
        for key, item in zip(keys, node["items"]):
            gather(item, items[key], _child_name(name, kind, key), arrays, known)


def _check_fixed(node: Node, value: object, subject: str) -> None:
    if Fingerprint(value).text != node["fingerprint"]:
        wanted = "something else that prints the same" if _text(value) == node["text"] else node["text"]
        raise ValueError(f"{subject} {_text(value)}, but the model was exported for {wanted}")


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
        return {key: fields[key] for key in node["order"]}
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


def arrays_in_classes(node: Node, value: Any, is_in_class: bool = False) -> Iterator[tuple[str, Any]]:
    """What an argument now has in the place of each array that belongs to an object, such as a model."""
    if node["kind"] == "array" and is_in_class:
        yield node["name"], value
    elif "items" in node and (container := split(value)):
        items = dict(zip(_written_keys(container), container.items))
        for key, item in zip(node["keys"], node["items"]):
            yield from arrays_in_classes(item, items.get(key), is_in_class or node["kind"] == "class")
