"""The frames of a video file, and their times."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from foveal.cli.video.display import displayed
from foveal.cli.video.frames import TimedFrame, pyav
from foveal.core.errors import InputError
from foveal.core.limits import require_within

_ONLY_THIS_FILE = {"protocol_whitelist": "none"}
"""Options that forbid FFmpeg to fetch what a playlist under a video's name lists."""
_USUAL_RATE = Fraction(25)
_STATE_THEIR_LENGTH = ("avi", "matroska", "mov")
"""The containers whose stated length can be trusted. For others FFmpeg may guess it."""
_SLACK_SECONDS = 0.5
"""How much earlier than its stated length a whole video may end."""
_LONGEST_GAP_SECONDS = 10
"""The gap beyond which two recordings are taken to have been joined end to end."""


def read_frames(path: Path) -> Iterator[TimedFrame]:
    """Each frame as a player shows it. Packets that cannot be decoded are passed over."""
    av, name = pyav(), repr(str(path))
    try:
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"{name} is empty")
        with (
            path.open("rb") as file,
            av.open(
                file, container_options=_ONLY_THIS_FILE, metadata_errors="replace"
            ) as container,
        ):
            yield from _frames_in(container, name)
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{name} cannot be read as a video: {error.strerror}") from None


def _frames_in(container: Any, name: str) -> Iterator[TimedFrame]:
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise InputError(f"{name} holds no video in a known format")
    require_within("image_pixels", stream.width * stream.height, f"the size of {name}")
    decoder, clock = _Decoder(stream), _Clock(stream)
    for number, rgb in enumerate(displayed(map(clock.note, decoder), stream, name)):
        yield TimedFrame(rgb, number, *clock.times.popleft(), stream.frames or None, clock.rate)
    if clock.origin is None:
        raise InputError(f"{name} has no frames" + " that can be decoded" * bool(decoder.damaged))
    end, length = clock.origin + clock.length, _stated_seconds(container, stream)
    if end + _SLACK_SECONDS < length and decoder.packets != stream.frames:
        raise InputError(f"{name} is cut short: it ends at {float(end):.1f} s of {length:.1f} s")
    if decoder.damaged:
        warnings.warn(
            f"{name} has {decoder.damaged} damaged packet(s), which are passed over", stacklevel=1
        )


class _Decoder:
    """Gives a stream's pictures, and counts its packets."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.packets = self.damaged = 0

    def __iter__(self) -> Iterator[Any]:
        for packet in self._stream.container.demux(self._stream):
            self.packets += bool(packet.size)
            try:
                yield from packet.decode()
            except MemoryError:
                raise
            except pyav().FFmpegError:  # Decoders have no common code for damage.
                self.damaged += 1


class _Clock:
    """Gives pictures times that start at zero and only rise, whatever their timestamps do."""

    def __init__(self, stream: Any) -> None:
        kind = stream.container.format
        self._tick: Fraction = stream.time_base
        self._has_joints = bool(kind.flags & pyav().format.Flags.ts_discont.value)
        self._has_only_decoding_times = kind.name == "avi"
        self.rate: Fraction = stream.guessed_rate or _USUAL_RATE
        self.origin: Fraction | None = None
        """The timestamp, in seconds, that stands for zero."""
        self._latest = self._due = self.length = Fraction(0)
        self.times: deque[tuple[float, float]] = deque()
        """The start and duration of each picture that has been noted."""

    def note(self, picture: Any) -> Any:
        stamp = picture.dts if self._has_only_decoding_times else picture.pts
        start = self._due if stamp is None else self._start_of(stamp * self._tick)
        self.origin = self.origin or Fraction(0)
        duration = picture.duration * self._tick if picture.duration > 0 else 1 / self.rate
        self._latest, self._due = start, start + duration
        self.length = max(self.length, self._due)
        self.times.append((float(start), float(duration)))
        return picture

    def _start_of(self, seconds: Fraction) -> Fraction:
        if self.origin is not None:
            step = seconds - self.origin - self._latest
            if step > 0 and not (self._has_joints and step > _LONGEST_GAP_SECONDS):
                return self._latest + step
            if not self._has_joints:
                return self._latest + self._tick
        self.origin = seconds - self._due
        return self._due


def _stated_seconds(container: Any, stream: Any) -> float:
    if container.format.name.partition(",")[0] not in _STATE_THEIR_LENGTH:
        return 0
    if stream.duration:
        return float(stream.duration * stream.time_base)
    # The file's own length is that of its longest stream, which may be the sound.
    is_telling = container.duration and len(container.streams) == 1
    return float(container.duration / pyav().time_base) if is_telling else 0
