"""The files of `--draw` and `--save`."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from foveal.cli.inputs.file_kinds import FileKind, kind_of
from foveal.cli.running.findings.evidence import Finding
from foveal.cli.running.flags import WriteFlags
from foveal.cli.running.session import RunResult, Sample, picture_in
from foveal.cli.status import FlagError
from foveal.core.drafts import drafting
from foveal.core.dtypes import Array

_JPEG_QUALITY = 90


def check_suffixes(writing: WriteFlags, *, is_video: bool) -> None:
    """Raises if the files of `--draw` and `--save` are of the wrong kind, before any work."""
    if writing.draw and kind_of(writing.draw) is not (
        FileKind.VIDEO if is_video else FileKind.IMAGE
    ):
        wanted = "a video, such as .mp4" if is_video else "an image, such as .png or .jpg"
        raise FlagError(f"--draw must name {wanted}, not {str(writing.draw)!r}")
    kinds = [FileKind.ARCHIVE] if is_video else [FileKind.ARCHIVE, FileKind.ARRAY]
    if writing.save and kind_of(writing.save) not in kinds:
        wanted = " or ".join(kind.value[0] for kind in kinds)
        raise FlagError(f"--save must name an {wanted} file, not {str(writing.save)!r}")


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
    if kind_of(path) is FileKind.ARCHIVE:
        with writing_archive(path) as add:
            add(arrays)
    elif len(arrays) == 1:
        with drafting(path) as draft, draft.open("wb") as file:
            np.save(file, next(iter(arrays.values())))
    else:
        raise FlagError(f"an .npy file holds one output of {list(arrays)}; use .npz, or -o")


def write_results(writing: WriteFlags, sample: Sample, run: RunResult) -> None:
    if writing.save:
        write_arrays(writing.save, run.outputs)
    if writing.draw and (picture := picture_in(sample)):
        write_picture(writing.draw, drawn(picture.rgb, run.finding))
