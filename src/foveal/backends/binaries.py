"""Compiled kernels as bytes, and their place in the cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeVar

from foveal.cache.entries import Entries
from foveal.cache.keys import key_for
from foveal.core.errors import DeviceError


class Binary(NamedTuple):
    """The compiled code of some kernels, for one kind of device."""

    identity: str
    """A digest of all that describes the device and its compiler."""
    kernels: tuple[str, ...]
    """The kernels' names. They are made from the source, so equal names mean equal code."""
    code: bytes


class Loaded(Protocol):
    """A binary's kernels, ready to run. While it lives, they are not compiled again."""

    @property
    def kernels(self) -> tuple[str, ...]: ...
    @property
    def binary(self) -> Binary: ...


OwnLoaded = TypeVar("OwnLoaded", bound=Loaded)


origins: Counter[str] = Counter()
"""How many kernels this process has "compiled", and how many it has "found" one by one."""


def _key(identity: str, kernels: tuple[str, ...]) -> str:
    return key_for("binary", identity, sorted(kernels))


def restored(
    identity: str,
    kernels: tuple[str, ...],
    load: Callable[[Binary], OwnLoaded],
    counts: Counter[str] = origins,
) -> OwnLoaded | None:
    """The cache's binary, loaded, unless there is none or the device refuses it."""
    entries = Entries.open()
    if entries and (code := entries.read(_key(identity, kernels))) is not None:
        with suppress(DeviceError):
            loaded = load(Binary(identity, kernels, code.tobytes()))
            counts["found"] += len(kernels)
            return loaded
    return None


def stored(built: OwnLoaded, counts: Counter[str] = origins) -> OwnLoaded:
    """Puts newly compiled kernels in the cache, and returns them."""
    counts["compiled"] += len(built.kernels)
    if entries := Entries.open():
        with suppress(DeviceError):
            identity, kernels, code = built.binary
            entries.write([code], _key(identity, kernels))
    return built
