"""`load`: from a file, bytes or a name in the zoo to a model that runs."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from foveal.core.cold import FEWEST_BYTES, cold_copies
from foveal.core.errors import ModelError
from foveal.core.forks import delaying_forks
from foveal.formats.models import import_network
from foveal.formats.source import PathOrBytes, Source, read_source
from foveal.runtime.model import OUT_OF_MEMORY, Model, Unread
from foveal.runtime.options import OptionArguments, Options, current_options
from foveal.runtime.store import Store

if TYPE_CHECKING:
    from foveal.graph.network import Network


def load(source: PathOrBytes, **options: Unpack[OptionArguments]) -> Model:
    """The model in a TFLite or ONNX file, in the bytes of one, or of this name in the zoo.

    The format is recognised by content. A file wins over a zoo model of the same name.
    """
    return _load(source, current_options().updated(**options))


def _load(source: PathOrBytes, options: Options) -> Model:
    try:
        with delaying_forks(), options.limits.in_force():
            is_name = isinstance(source, str) and source.isidentifier()
            network, store = _by_name(str(source), options) if is_name else _read(source, options)
        return Model(network, options, functools.partial(_load, _lasting(source)), store)
    except MemoryError:
        raise ModelError(OUT_OF_MEMORY) from None


def _lasting(source: PathOrBytes) -> PathOrBytes:
    """The same source later on, and in any working folder."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    path = Path(os.fsdecode(source))
    return path.absolute() if path.exists() and not path.is_dir() else source


def _read(source: PathOrBytes, options: Options) -> tuple[Network | Unread, Store | None]:
    file = read_source(source, ModelError)
    store = Store.open(file.content, options)
    if store and (interface := store.read_interface()):
        return Unread(interface, _importing_later(file)), store
    return import_network(file), store


def _importing_later(file: Source) -> Callable[[], Network]:
    """From the bytes that were read, since the file may be gone or changed by then."""
    cold = cold_copies([file.content]) if len(file.content) >= FEWEST_BYTES else None
    content = cold[0] if cold else file.content
    name, path = file.name, file.path
    return lambda: import_network(Source(bytes(content), name, path))


def _by_name(name: str, options: Options) -> tuple[Network | Unread, Store | None]:
    from foveal import zoo

    # Path's own tests would raise for a name that is too long.
    if name in zoo.NAMES and not os.path.isfile(name):  # noqa: PTH113
        return zoo.opened(name, options)
    if not os.path.lexists(name):
        raise ModelError(f"{name!r} does not exist, and the zoo has only {', '.join(zoo.NAMES)}")
    return _read(name, options)
