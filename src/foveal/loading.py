"""`load`: from a file, bytes or a name in the zoo to a model that runs."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from foveal.cache.keys import digest_of
from foveal.core.errors import ModelError
from foveal.core.forks import delaying_forks
from foveal.formats.models import import_network
from foveal.formats.source import PathOrBytes, Source, read_source
from foveal.runtime.api.model import OUT_OF_MEMORY, Model
from foveal.runtime.api.opening import Opened, open_network
from foveal.runtime.options import OptionArguments, Options, current_options
from foveal.runtime.persist.program_cache import ProgramCache


def load(source: PathOrBytes, **options: Unpack[OptionArguments]) -> Model:
    """The model in a TFLite or ONNX file, in the bytes of one, or of this name in the zoo.

    The format is recognised by content. A file wins over a zoo model of the same name.
    """
    return _load(source, current_options().updated(**options))


def load_file(file: Source, cache: ProgramCache | None, options: Options) -> Model:
    """The model in a file that the caller has read, and opened the cache for, already."""
    return _model(functools.partial(_open_file, file, cache), file.path or file.content, options)


def _load(source: PathOrBytes, options: Options) -> Model:
    """`load` with checked options. Pickled models name this function."""
    return _model(functools.partial(_open, source, options), source, options)


def _model(open_source: Callable[[], Opened], source: PathOrBytes, options: Options) -> Model:
    try:
        with delaying_forks(), options.limits.in_force():
            opened = open_source()
        return Model(opened, options, functools.partial(_load, _lasting(source)))
    except MemoryError:
        raise ModelError(OUT_OF_MEMORY) from None


def _lasting(source: PathOrBytes) -> PathOrBytes:
    """The source in a form that means the same later on, and in any working folder."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    path = Path(os.fsdecode(source))
    return path.absolute() if path.exists() and not path.is_dir() else source


def _open(source: PathOrBytes, options: Options) -> Opened:
    if isinstance(source, str) and source.isidentifier():
        from foveal import zoo

        # Path's own tests would raise for a name that is too long.
        if source in zoo.NAMES and not os.path.isfile(source):  # noqa: PTH113
            return zoo.opened(source, options)
        if not os.path.lexists(source):
            names = ", ".join(zoo.NAMES)
            raise ModelError(f"{source!r} does not exist, and the zoo has only {names}")
    file = read_source(source, ModelError, mapped=True)
    return _open_file(file, ProgramCache.open(file.content, options))


def _open_file(file: Source, cache: ProgramCache | None) -> Opened:
    digest = cache.digest if cache else digest_of(file.content)
    read = functools.partial(file.read_unchanged, import_network, digest)
    return open_network(read, cache, digest)
