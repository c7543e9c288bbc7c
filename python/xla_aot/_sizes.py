"""The ranges of variable dimensions."""

import operator
from collections.abc import Mapping
from typing import Any

#: One size, or the least and the greatest.
Sizes = int | tuple[int, int]
Ranges = dict[str, tuple[int, int]]


def read_ranges(dims: Mapping[str, Any]) -> Ranges:
    ranges = {}
    for name, sizes in dims.items():
        try:
            least, most = map(operator.index, sizes if isinstance(sizes, tuple | list) else (sizes, sizes))
        except (TypeError, ValueError):
            raise TypeError(f"dims[{name!r}] is {sizes!r}, but must be a size or a pair such as (1, 16)") from None
        if not 1 <= least <= most:
            raise ValueError(f"dims[{name!r}] is {sizes!r}, but the least size must be from 1 to the greatest")
        ranges[name] = (least, most)
    return ranges


def dim_flags(ranges: Ranges) -> list[str]:
    return [f"--dim={name}={least}" + f"..{most}" * (most > least) for name, (least, most) in ranges.items()]
