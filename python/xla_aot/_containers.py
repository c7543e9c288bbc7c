"""One level of a tree of arrays: Python's containers, and the classes that JAX or PyTorch knows as pytrees."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ._arrays import is_array

PLAIN = (tuple, list, dict)


class Container(NamedTuple):
    keys: list[Any]
    items: list[Any]
    #: Makes its like of other items.
    join: Callable[[list[Any]], Any]
    #: Equal for two containers that differ only in their items.
    form: Any

    def static_fields(self) -> object:
        """What its class keeps beside the items, and the framework takes for constant."""
        if isinstance(self.form, type):
            return None
        return self.form.node_data()[1] if hasattr(self.form, "node_data") else self.form.context


def split(value: Any) -> Container | None:
    """None for a leaf. A dictionary's items are sorted by key, as in JAX, but `join` puts them back in their order."""
    kind = type(value)
    if kind in (tuple, list):
        return Container(list(range(len(value))), list(value), kind, kind)
    if kind is dict:
        keys = sorted(value, key=lambda key: (type(key).__name__, key))
        return Container(keys, [value[key] for key in keys], lambda items: value | dict(zip(keys, items)), kind)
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
