"""Video files, through PyAV."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.limits import require_within

_ONLY_THIS_FILE = {"protocol_whitelist": "none"}
"""A playlist under a video's name would otherwise have FFmpeg fetch whatever it lists."""
_USUAL_RATE = Fraction(25)
_STATE_THEIR_LENGTH = ("avi", "matroska", "mov")
"""For other containers, FFmpeg may guess it from the bit rate."""
_SLACK_SECONDS = 0.5
"""How much earlier than its stated length a whole video may end."""


class Frame(NamedTuple):
    rgb: Array
    number: int
    seconds: float
    """Since the first frame."""
    total: int | None
    """The number of frames, where the file states that."""
    rate: Fraction


def read_frames(path: Path) -> Iterator[Frame]:
    """Upright, as a player shows them."""
    av, name = _pyav(), repr(str(path))
    try:
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"{name} is empty")
        with path.open("rb") as file, av.open(file, container_options=_ONLY_THIS_FILE) as container:
            yield from _frames_in(container, name)
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{name} cannot be read as a video: {error.strerror}") from None


def _frames_in(container: Any, name: str) -> Iterator[Frame]:
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise InputError(f"{name} holds no video in a known format")
    require_within("image_pixels", stream.width * stream.height, f"the size of {name}")
    rate, start, end = stream.guessed_rate or _USUAL_RATE, None, 0.0
    for number, frame in enumerate(container.decode(stream)):
        time = float(number / rate) if frame.time is None else frame.time
        start = time if start is None else start
        end = time + float(frame.duration * stream.time_base or 1 / rate)
        rgb = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
        yield Frame(rgb, number, time - start, stream.frames or None, rate)
    if start is None:
        raise InputError(f"{name} has no frames")
    length = _stated_seconds(container, stream)
    if end + _SLACK_SECONDS < length and number + 1 != stream.frames:
        raise InputError(f"{name} is cut short: it ends at {end:.1f} s of {length:.1f} s")


def _stated_seconds(container: Any, stream: Any) -> float:
    if container.format.name.partition(",")[0] not in _STATE_THEIR_LENGTH:
        return 0
    if stream.duration:
        return float(stream.duration * stream.time_base)
    # The file's own length is that of its longest stream, which may be the sound.
    is_telling = container.duration and len(container.streams) == 1
    return float(container.duration / _pyav().time_base) if is_telling else 0


@contextmanager
def writing_frames(path: Path) -> Iterator[Callable[[Frame], None]]:
    """Gives a function that adds a frame. The codec is the usual one for the file's suffix."""
    av, last = _pyav(), -1

    def write(frame: Frame) -> None:
        nonlocal last
        # Subsampled colour needs even sides.
        rgb = np.pad(frame.rgb, [(0, n % 2) for n in frame.rgb.shape[:2]] + [(0, 0)], "edge")
        if not container.streams:
            _add_stream(container, frame.rate, *rgb.shape[:2])
        picture = av.VideoFrame.from_ndarray(rgb, format="rgb24")
        picture.pts = last = max(round(frame.seconds * frame.rate), last + 1)
        container.mux(container.streams[0].encode(picture))

    try:
        with av.open(str(path.absolute()), "w") as container:
            yield write
            for stream in container.streams:
                container.mux(stream.encode(None))
    except OSError:
        raise
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise OSError(None, f"{cause}; .mp4, .mkv and .webm take any video") from None


def _add_stream(container: Any, rate: Fraction, height: int, width: int) -> None:
    stream = container.add_stream(container.default_video_codec, rate.limit_denominator(1001))
    stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
    # The older codecs would default to 200 kbit/s at any size.
    stream.bit_rate = int(height * width * rate / 4)


def _pyav() -> Any:
    try:
        import av
    except ModuleNotFoundError:
        raise InputError("videos need PyAV; run `pip install av`") from None
    return av
