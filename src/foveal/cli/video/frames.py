"""What reading and writing video have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

from foveal.core.dtypes import Array
from foveal.core.errors import InputError

BT709, BT601 = 1, 6
"""Colour matrices, as ITU-T H.273 numbers them."""


class TimedFrame(NamedTuple):
    """One frame of a video, with its place in time."""

    rgb: Array
    number: int
    seconds: float
    """The time since the first frame."""
    duration: float
    total: int | None
    """The number of frames, where the file states that."""
    rate: Fraction
    """The usual number of frames in a second."""


def usual_matrix(width: int, height: int) -> int:
    """The colour matrix that players assume where a video names none: BT.709 for HD."""
    return BT709 if width >= 1280 or height > 576 else BT601


class FilterChain:
    """FFmpeg's filters, each written as `name=options`, for pictures like `example`."""

    def __init__(self, example: Any, filters: Sequence[str]) -> None:
        source = (
            f"buffer=video_size={example.width}x{example.height}:pix_fmt={example.format.name}"
            f":colorspace={example.colorspace}:range={example.color_range}:time_base=1/1"
        )
        self._graph = pyav().filter.Graph()
        nodes = [self._graph.add(*each.split("=", 1)) for each in (source, *filters, "buffersink")]
        self._graph.link_nodes(*nodes).configure()

    def filtered(self, picture: Any) -> Iterator[Any]:
        """The results that are ready after this picture. `None` brings out the rest."""
        self._graph.vpush(picture)
        with suppress(BlockingIOError, EOFError):
            while True:
                yield self._graph.vpull()


def pyav() -> Any:
    """The `av` module, or an error that says how to install it."""
    try:
        import av
    except ModuleNotFoundError:
        raise InputError("videos need PyAV; run `pip install av`") from None
    return av
