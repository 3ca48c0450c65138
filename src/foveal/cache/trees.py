"""Plain values and arrays in the cache: one entry of JSON, and one that packs all the arrays.

A pack is named by its contents, so programs for several shapes can share one.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from foveal.cache.entries import Bytes, Entries
from foveal.core.arrays import ALIGNMENT
from foveal.core.dtypes import Array, dense

Blob: TypeAlias = Array | Callable[[], Array]
"""An array in a tree. A function lets one that is on a device be fetched only in its turn."""


def write_tree(entries: Entries, key: str, tree: object) -> None:
    """`tree` holds no dict. Its pack goes first, so that a reader who finds the tree finds both."""
    blobs: list[Blob] = []
    places: list[tuple[int, str, tuple[int, ...]]] = []

    def refer_to(leaf: Blob | np.generic) -> object:
        if isinstance(leaf, np.generic):
            return leaf.item()
        blobs.append(leaf)
        return {"array": len(blobs) - 1}

    def packed() -> Iterator[Bytes]:
        end = 0
        for blob in blobs:
            array = blob() if callable(blob) else blob
            places.append((end, array.dtype.name, array.shape))
            padding = -array.nbytes % ALIGNMENT
            yield from (dense(array).reshape(-1).view(np.uint8).data, bytes(padding))
            end += array.nbytes + padding

    text = json.dumps(tree, default=refer_to)
    if pack := entries.write(packed()):
        entries.write([f"{json.dumps([pack, places])}\n{text}".encode()], key)


def read_tree(entries: Entries, key: str) -> Any:
    """`None` if any of it is absent. Tuples come back as lists, and arrays read-only."""
    if (contents := entries.read(key)) is None:
        return None
    index, text = contents.tobytes().splitlines()
    name, places = json.loads(index)
    if (pack := _pack(entries, name)) is None:
        return None
    arrays = [np.ndarray(shape, dtype, pack, offset) for offset, dtype, shape in places]
    return json.loads(text, object_hook=lambda reference: arrays[reference["array"]])


_packs: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()


def _pack(entries: Entries, name: str) -> Array | None:
    pack = _packs.get(name)
    if pack is None and (contents := entries.read(name)) is not None:
        pack = _packs[name] = np.frombuffer(contents.toreadonly(), np.uint8)
    return pack
