"""Plain values and arrays in the cache: an entry of JSON, and two that pack the arrays.

A pack is named by its contents. Large arrays are mostly weights, and have one to themselves, which
the programs for several shapes can share.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from foveal.cache.entries import Bytes, Entries
from foveal.core.arrays import ALIGNMENT
from foveal.core.cold import let_go
from foveal.core.dtypes import Array, dense

Blob: TypeAlias = Array | Callable[[], Array]
"""An array in a tree. A function lets one that is on a device be fetched only in its turn."""


_FEWEST_LARGE_BYTES = 2**15


class _Pack:
    def __init__(self) -> None:
        self.places: dict[int, tuple[int, str, tuple[int, ...]]] = {}
        self._end = 0

    def parts(self, arrays: Iterable[tuple[int, Array]]) -> Iterator[Bytes]:
        for number, array in arrays:
            self.places[number] = self._end, array.dtype.name, array.shape
            padding = -array.nbytes % ALIGNMENT
            yield from (dense(array).reshape(-1).view(np.uint8).data, bytes(padding))
            let_go(array)
            self._end += array.nbytes + padding


def write_tree(entries: Entries, key: str, tree: object) -> bool:
    """`tree` holds no dict. Its packs go first, so that a reader who finds it finds them."""
    blobs: list[Blob] = []
    small: list[tuple[int, Array]] = []

    def refer_to(leaf: Blob | np.generic) -> object:
        if isinstance(leaf, np.generic):
            return leaf.item()
        blobs.append(leaf)
        return {"array": len(blobs) - 1}

    def large() -> Iterator[tuple[int, Array]]:
        for number, blob in enumerate(blobs):
            array = blob() if callable(blob) else blob
            if array.nbytes >= _FEWEST_LARGE_BYTES:
                yield number, array
            else:
                small.append((number, array))

    text, index = json.dumps(tree, default=refer_to), {}
    for arrays in (large(), small) if blobs else ():
        pack = _Pack()
        if not (name := entries.write(pack.parts(arrays))):
            return False
        index.update({number: (name, *place) for number, place in pack.places.items()})
    return bool(entries.write([f"{json.dumps(index)}\n{text}".encode()], key))


def read_tree(entries: Entries, key: str) -> Any:
    """`None` if any of it is absent. Tuples come back as lists, and arrays read-only."""
    if (contents := entries.read(key)) is None:
        return None
    index, text = contents.tobytes().splitlines()
    arrays: dict[int, Array] = {}
    for number, (name, offset, dtype, shape) in json.loads(index).items():
        if (pack := _read_pack(entries, name)) is None:
            return None
        arrays[int(number)] = np.ndarray(shape, dtype, pack, offset)
    return json.loads(text, object_hook=lambda reference: arrays[reference["array"]])


_packs: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()


def _read_pack(entries: Entries, name: str) -> Array | None:
    pack = _packs.get(name)
    if pack is None and (contents := entries.read(name)) is not None:
        pack = _packs[name] = np.frombuffer(contents.toreadonly(), np.uint8)
    return pack
