"""Writes frames to a video file, at their own times."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from foveal.cli.video.frames import BT709, FilterChain, TimedFrame, pyav, usual_matrix

_FINE_TICK = Fraction(1, 60_000)
"""A time base that divides the usual rates' periods. MPEG-4 allows little finer."""
_LIMITED_RANGE = 1
_LEAST_BIT_RATE = 200_000


@contextmanager
def writing_frames(path: Path) -> Iterator[Callable[[TimedFrame], None]]:
    """Gives a function that adds a frame. The codec is the usual one for the file's suffix."""
    av = pyav()
    encoder: _Encoder | None = None

    def write(frame: TimedFrame) -> None:
        nonlocal encoder
        # Subsampled colour needs even sides.
        rgb = np.pad(frame.rgb, [(0, n % 2) for n in frame.rgb.shape[:2]] + [(0, 0)], "edge")
        picture = av.VideoFrame.from_ndarray(rgb, format="rgb24")
        encoder = encoder or _Encoder(container, picture.width, picture.height, frame.rate)
        encoder.add(picture, frame.seconds, frame.duration)

    try:
        with av.open(str(path.absolute()), "w") as container:
            yield write
            if encoder:
                encoder.finish()
    except OSError:
        raise
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise OSError(None, f"{cause}; .mp4, .mkv and .webm take any video") from None


class _Encoder:
    """A stream of one size. Pictures of another are fitted into it, between black bars."""

    def __init__(self, container: Any, width: int, height: int, rate: Fraction) -> None:
        rate = rate.limit_denominator(1001)
        may_vary = container.format.flags & pyav().format.Flags.variable_fps.value
        # MPEG-2's encoder takes the tick for the rate, of which it allows only a few.
        is_fine = may_vary and container.default_video_codec != "mpeg2video"
        self._tick = _FINE_TICK if is_fine else 1 / rate
        self._stream = container.add_stream(container.default_video_codec, rate)
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base = self._stream.time_base = self._tick
        # With reordered frames, MP4 would misstate the length of a video whose rate varies.
        codec.max_b_frames = 0
        # The older codecs would default to the least at any size.
        codec.bit_rate = max(int(height * width * rate / 4), _LEAST_BIT_RATE)
        # Not every format can name its matrix, so it is the one that a player would assume.
        codec.colorspace, codec.color_range = usual_matrix(width, height), _LIMITED_RANGE
        codec.color_primaries = codec.color_trc = BT709
        self._filters = [
            f"scale={width}:{height}:force_original_aspect_ratio=decrease:force_divisible_by=2"
            f":out_color_matrix={codec.colorspace}:out_range=limited:flags=bilinear",
            "format=yuv420p",
            f"pad={width}:{height}:-1:-1",
        ]
        self._fitting: tuple[tuple[int, int], FilterChain] | None = None
        self._latest = -1
        self._durations: dict[int, int] = {}

    def add(self, picture: Any, seconds: float, duration: float) -> None:
        size = picture.width, picture.height
        if not self._fitting or self._fitting[0] != size:
            self._fitting = size, FilterChain(picture, self._filters)
        [fitted] = self._fitting[1].filtered(picture)
        fitted.pts = self._latest = max(round(seconds / self._tick), self._latest + 1)
        fitted.time_base = self._tick
        self._durations[fitted.pts] = max(round(duration / self._tick), 1)
        self._encode(fitted)

    def finish(self) -> None:
        self._encode(None)

    def _encode(self, picture: Any) -> None:
        for packet in self._stream.encode(picture):
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._stream.container.mux(packet)
