"""`load`: from a file, bytes or a name in the zoo to a model that runs."""

from __future__ import annotations

from pathlib import Path
from typing import Unpack

from foveal.core.errors import ModelError
from foveal.formats.models import read_network
from foveal.formats.source import PathOrBytes
from foveal.graph.network import Network
from foveal.runtime.model import Model
from foveal.runtime.options import OptionArguments, current_options


def load(source: PathOrBytes, **options: Unpack[OptionArguments]) -> Model:
    """The model in a TFLite or ONNX file, in the bytes of one, or of this name in the zoo.

    The format is recognised by content. A file wins over a zoo model of the same name.
    """
    chosen = current_options().updated(**options)
    if isinstance(source, str) and source.isidentifier() and not Path(source).is_file():
        return Model(_from_zoo(source), chosen)
    return Model(read_network(source), chosen)


def _from_zoo(name: str) -> Network:
    from foveal import zoo

    if name not in zoo.NAMES:
        raise ModelError(f"{name!r} is not a file, and the zoo has only {', '.join(zoo.NAMES)}")
    return zoo.network(name)
