"""Opens a network through the cache, so that one which the cache knows is not read."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from foveal.cache.keys import name_for
from foveal.runtime.api.interface import Interface
from foveal.runtime.persist.program_cache import ProgramCache

if TYPE_CHECKING:
    from foveal.graph.trace.network import Network


class Opened(NamedTuple):
    """A network, and what the cache has of it."""

    network: Network | Callable[[], Network]
    """If the cache knows it, it is read only once something must be traced."""
    store: ProgramCache | None = None
    known: Interface | None = None
    digest: str | None = None
    """Of all that it is read from."""


def open_network(
    read: Callable[[], Network], store: ProgramCache | None, digest: str | None = None
) -> Opened:
    """Without a store, `digest` is the one that a store would have."""
    digest = store.digest if store else digest
    if store and (known := Interface.read(store)):
        return Opened(read, store, known, digest)
    network = read()
    if not network.external_digest:
        return Opened(network, store, None, digest)
    # The file's own digest never finds it, so the other files are always read.
    digest = name_for(digest, network.external_digest)
    store = store and dataclasses.replace(store, digest=digest)
    return Opened(network, store, Interface.read(store) if store else None, digest)
