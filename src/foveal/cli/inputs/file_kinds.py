"""What an input file holds, going by its name."""

from __future__ import annotations

from enum import Enum
from pathlib import Path


class FileKind(Enum):
    """A kind of input file, whose value lists its suffixes."""

    ARRAY = (".npy",)
    ARCHIVE = (".npz",)
    TEXT = (".txt", ".csv", ".tsv", ".dat")
    VIDEO = (
        *(".3gp", ".avi", ".flv", ".h264", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mkv", ".mov"),
        *(".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv", ".y4m"),
    )
    # With some that Pillow cannot read, so that a folder's photos are not passed over in silence.
    IMAGE = (
        *(".apng", ".avif", ".bmp", ".dng", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe"),
        *(".jpeg", ".jpg", ".jxl", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".qoi", ".tga"),
        *(".tif", ".tiff", ".webp"),
    )


def kind_of(path: Path) -> FileKind | None:
    return next((kind for kind in FileKind if path.suffix.lower() in kind.value), None)
