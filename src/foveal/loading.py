"""`load`: from a file, bytes or a name in the zoo to a model that runs."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Unpack

from foveal.core.errors import ModelError
from foveal.formats.models import read_network
from foveal.formats.source import PathOrBytes
from foveal.graph.network import Network
from foveal.runtime.model import Model
from foveal.runtime.options import OptionArguments, Options, current_options


def load(source: PathOrBytes, **options: Unpack[OptionArguments]) -> Model:
    """The model in a TFLite or ONNX file, in the bytes of one, or of this name in the zoo.

    The format is recognised by content. A file wins over a zoo model of the same name.
    """
    return _load(source, current_options().updated(**options))


def _load(source: PathOrBytes, options: Options) -> Model:
    is_name = isinstance(source, str) and source.isidentifier()
    try:
        with options.limits.in_force():
            network = _by_name(str(source)) if is_name else read_network(source)
        return Model(network, options, functools.partial(_load, _lasting(source)))
    except MemoryError:
        raise ModelError("the model needs more memory than there is") from None


def _lasting(source: PathOrBytes) -> PathOrBytes:
    """The same source later on, and in any working folder."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    path = Path(os.fsdecode(source))
    return path.absolute() if path.exists() and not path.is_dir() else source


def _by_name(name: str) -> Network:
    from foveal import zoo

    # Path's own tests would raise for a name that is too long.
    if name in zoo.NAMES and not os.path.isfile(name):  # noqa: PTH113
        return zoo.network(name)
    if not os.path.lexists(name):
        raise ModelError(f"{name!r} does not exist, and the zoo has only {', '.join(zoo.NAMES)}")
    return read_network(name)
