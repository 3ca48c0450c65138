"""Plain values and arrays in the cache: an entry of JSON, and two that pack the arrays.

A pack is named by its contents. Large arrays are mostly weights, and have one to themselves, which
the programs for several shapes can share.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from foveal.cache.entries import Bytes, Entries
from foveal.core.arrays import ALIGNMENT, IdentityMemo
from foveal.core.dtypes import Array, dense
from foveal.core.mapped_weights import pieces_of, release_pages
from foveal.core.weak import WeakValues

Blob: TypeAlias = Array | Callable[[], Array]
"""An array in a tree. A function lets one that is on a device be fetched only in its turn."""


_FEWEST_LARGE_BYTES = 2**15


class _Pack(NamedTuple):
    """An entry that holds several arrays, end to end."""

    name: str
    places: list[tuple[int, str, tuple[int, ...]]]
    """The offset, type and shape of each array."""


_written: IdentityMemo[_Pack] = IdentityMemo()
"""The pack that some arrays were written to, since a model's programs share their weights."""


def _write_pack(entries: Entries, arrays: Iterable[Array]) -> _Pack | None:
    places: list[tuple[int, str, tuple[int, ...]]] = []

    def parts() -> Iterator[Bytes]:
        end = 0
        for array in arrays:
            places.append((end, array.dtype.name, array.shape))
            padding = -array.nbytes % ALIGNMENT
            yield from pieces_of(dense(array).reshape(-1).view(np.uint8).data)
            yield bytes(padding)
            release_pages(array)
            end += array.nbytes + padding

    name = entries.write(parts())
    return _Pack(name, places) if name else None


def _write_pack_once(entries: Entries, arrays: Sequence[Array]) -> _Pack | None:
    if (pack := _written.about(*arrays)) and entries.read(pack.name) is not None:
        return pack
    return (pack := _write_pack(entries, arrays)) and _written.note(pack, *arrays)


def write_tree(entries: Entries, key: str, tree: object) -> bool:
    """Stores nested lists, plain values and arrays, and returns whether there was room.

    `tree` holds no dict, and its arrays never change. Its packs go first, so that a reader who
    finds it finds them.
    """
    blobs: list[Blob] = []
    large: list[int] = []
    small: dict[int, Array] = {}

    def refer_to(leaf: Blob | np.generic) -> object:
        if isinstance(leaf, np.generic):
            return leaf.item()
        blobs.append(leaf)
        return {"array": len(blobs) - 1}

    def large_arrays() -> Iterator[Array]:
        for number, blob in enumerate(blobs):
            array = blob() if callable(blob) else blob
            if array.nbytes >= _FEWEST_LARGE_BYTES:
                large.append(number)
                yield array
            else:
                small[number] = array

    text, index = json.dumps(tree, default=refer_to), {}
    if blobs:
        if any(map(callable, blobs)):
            first = _write_pack(entries, large_arrays())
        else:
            first = _write_pack_once(entries, list(large_arrays()))
        if not (first and (second := _write_pack(entries, small.values()))):
            return False
        for numbers, (name, places) in ((large, first), (list(small), second)):
            index.update({n: (name, *place) for n, place in zip(numbers, places, strict=True)})
    return bool(entries.write([f"{json.dumps(index)}\n{text}".encode()], key))


def read_tree(entries: Entries, key: str) -> Any:
    """A stored tree, or `None` if any of it is absent. Tuples are now lists, arrays read-only."""
    if (contents := entries.read(key)) is None:
        return None
    index, text = contents.tobytes().splitlines()
    arrays: dict[int, Array] = {}
    for number, (name, offset, dtype, shape) in json.loads(index).items():
        if (pack := _read_pack(entries, name)) is None:
            return None
        arrays[int(number)] = np.ndarray(shape, dtype, pack, offset)
    return json.loads(text, object_hook=lambda reference: arrays[reference["array"]])


_packs: WeakValues[str, Array] = WeakValues()


def _read_pack(entries: Entries, name: str) -> Array | None:
    pack = _packs.get(name)
    if pack is None and (contents := entries.read(name)) is not None:
        pack = _packs.setdefault(name, np.frombuffer(contents.toreadonly(), np.uint8))
    return pack
