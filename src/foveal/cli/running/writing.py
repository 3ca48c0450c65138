"""Writing results, without harm to what is already there."""

from __future__ import annotations

import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from foveal.cli.file_kinds import Kind, kind_of
from foveal.cli.running.finding import Finding
from foveal.cli.running.flags import Writing
from foveal.cli.running.session import Run, Sample, picture_in
from foveal.cli.status import FlagError
from foveal.core.dtypes import Array
from foveal.core.errors import InputError

_JPEG_QUALITY = 90


def protect(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuses to write over an input, under any of its names, or twice to one file."""
    read = {_identity(path): path for path in inputs if path}
    written = set()
    for path in filter(None, outputs):
        if (identity := _identity(path)) in read:
            raise FlagError(
                f"writing {str(path)!r} would replace the input {str(read[identity])!r}"
            )
        if identity in written and not _is_stream(path):
            raise FlagError(f"two results would be written to {str(path)!r}")
        written.add(identity)


def _identity(path: Path) -> object:
    # The real path, since `new/../photo.jpg` leads nowhere only until `new` is made.
    real = os.path.realpath(path)
    try:
        status = Path(real).stat()
    except OSError:
        return real
    return status.st_dev, status.st_ino


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def check_suffixes(writing: Writing, *, is_video: bool) -> None:
    """Before any work is done."""
    if writing.draw and kind_of(writing.draw) is not (Kind.VIDEO if is_video else Kind.IMAGE):
        wanted = "a video, such as .mp4" if is_video else "an image, such as .png or .jpg"
        raise FlagError(f"--draw must name {wanted}, not {str(writing.draw)!r}")
    kinds = [Kind.ARCHIVE] if is_video else [Kind.ARCHIVE, Kind.ARRAY]
    if writing.save and kind_of(writing.save) not in kinds:
        wanted = " or ".join(kind.value[0] for kind in kinds)
        raise FlagError(f"--save must name an {wanted} file, not {str(writing.save)!r}")


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` only once it is whole."""
    try:
        if _is_stream(path):
            yield path
            return
        target = Path(os.path.realpath(path))
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(None, "it is read-only")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
            yield (draft := Path(folder, path.name))
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {str(path)!r}: {error.strerror or error}") from None


def drawn(rgb: Array, finding: Finding) -> Array:
    from PIL import Image

    picture = Image.fromarray(rgb)
    finding.draw(picture)
    return np.asarray(picture)


def write_picture(path: Path, rgb: Array) -> None:
    from PIL import Image

    with drafting(path) as draft:
        try:
            Image.fromarray(rgb).save(draft, quality=_JPEG_QUALITY)
        except (ValueError, KeyError):
            raise FlagError(f"{path.suffix} files cannot be written; use .png or .jpg") from None


@contextmanager
def writing_archive(path: Path) -> Iterator[Callable[[Mapping[str, Array]], None]]:
    """Gives a function that adds arrays, so that those of a video need not fit in memory."""

    def add(arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)

    with drafting(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        yield add


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    if kind_of(path) is Kind.ARCHIVE:
        with writing_archive(path) as add:
            add(arrays)
    elif len(arrays) == 1:
        with drafting(path) as draft, draft.open("wb") as file:
            np.save(file, next(iter(arrays.values())))
    else:
        raise FlagError(f"an .npy file holds one output of {list(arrays)}; use .npz, or -o")


def write_results(writing: Writing, sample: Sample, run: Run) -> None:
    if writing.save:
        write_arrays(writing.save, run.outputs)
    if writing.draw and (picture := picture_in(sample)):
        write_picture(writing.draw, drawn(picture.rgb, run.finding))
