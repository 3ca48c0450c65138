"""What a traced function returned, apart from the contents of its tensors."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from foveal.backends.device_array import DeviceArray
from foveal.core.quantization import Quantization, Quantized
from foveal.graph.trace.deferred import Deferred
from foveal.runtime.capture.trees import map_leaves


@dataclasses.dataclass(frozen=True)
class ResultPlaceholder:
    """Stands for the next of a program's results."""

    quantization: Quantization | None = None


def filled(results: Any, arrays: Iterator[Any]) -> Any:
    """The results with the next array in place of each placeholder, and deferred work done."""
    return map_leaves(results, functools.partial(_filled, arrays))


def _filled(arrays: Iterator[Any], leaf: Any) -> Any:
    if isinstance(leaf, Deferred):
        return leaf.finish(*map_leaves(leaf.tensors, lambda x: _on_host(_filled(arrays, x))))
    if not isinstance(leaf, ResultPlaceholder):
        return leaf
    if not (held := leaf.quantization):
        return next(arrays)
    return Quantized(next(arrays), held.scale, held.zero_point, held.axis or 0)


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, DeviceArray) else leaf


def as_plain(results: Any) -> Any:
    """The results of one of Foveal's operators, for the disk cache. Code goes by its name."""
    match results:
        case ResultPlaceholder(held):
            return "tensor", held and dataclasses.astuple(held)
        case Deferred(name, task, functools.partial() as finish, tensors):
            return "deferred", name, task, finish.func.__name__, finish.args, as_plain(tensors)
        case tuple() | list():
            return "sequence", type(results).__name__, list(map(as_plain, results))
    raise AssertionError(f"the cache cannot hold {results!r}")


def from_plain(plain: Any, module: Mapping[str, Any]) -> Any:
    """The inverse of `as_plain`. Names are looked up in `module`, the operator's namespace."""
    kind, *fields = plain
    if kind == "tensor":
        return ResultPlaceholder(Quantization.from_fields(*fields[0]) if fields[0] else None)
    if kind == "deferred":
        name, task, function, settings, tensors = fields
        finish = functools.partial(module[function], *settings)
        return Deferred(name, task, finish, from_plain(tensors, module))
    name, items = fields
    make = {"tuple": tuple, "list": list}.get(name) or module[name]._make
    return make(from_plain(item, module) for item in items)
