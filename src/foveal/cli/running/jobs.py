"""Which files there are to run on, and where the results of each go."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import isdir, realpath
from pathlib import Path

from foveal.cli.inputs.file_kinds import FileKind, kind_of
from foveal.cli.running.flags import WriteFlags
from foveal.cli.running.writing import check_suffixes
from foveal.cli.status import FlagError
from foveal.core.errors import InputError


@dataclass(frozen=True)
class Job:
    """One file among many."""

    name: str
    """Its path as the user would write it."""
    path: Path
    writing: WriteFlags


def are_many(paths: Sequence[Path], inputs: int) -> bool:
    """Whether these are more than the files of a run or two, for a model of so many inputs."""
    kinds = {kind_of(path) for path in paths}
    if any(map(isdir, paths)) or (FileKind.VIDEO in kinds and inputs == 1):
        return True
    return len(paths) > 1 and (inputs == 1 or kinds == {FileKind.ARCHIVE})


def is_lone(paths: Sequence[Path]) -> bool:
    """Whether the paths are a single file."""
    return len(paths) == 1 and not any(map(isdir, paths))


def jobs_for(paths: Sequence[Path], writing: WriteFlags) -> list[Job]:
    """A job for each file among the paths, and within the folders among them."""
    if not is_lone(paths):
        return _jobs_into(writing, paths)
    check_suffixes(writing, is_video=kind_of(paths[0]) is FileKind.VIDEO)
    return [Job(str(paths[0]), paths[0], writing)]


def _jobs_into(folders: WriteFlags, paths: Sequence[Path]) -> list[Job]:
    """Jobs whose results go to the same places within `folders`, with a suffix added."""
    for folder in folders.paths:
        if os.path.lexists(folder) and not folder.is_dir():
            raise FlagError(f"many files need a folder for their results, not {str(folder)!r}")
        if any(realpath(path) == realpath(folder) for path in paths):
            raise FlagError(f"results would mix with the inputs in {str(folder)!r}; name another")
    jobs = []
    for given in paths:
        is_folder = isdir(given)  # noqa: PTH112 (Path's own would raise for a long name.)
        for path in _files_in(given, folders.paths) if is_folder else [given]:
            within = path.relative_to(given) if is_folder else Path(path.name)
            if is_folder and len(paths) > 1:
                within = given.resolve().name / within
            picture = ".mp4" if kind_of(path) is FileKind.VIDEO else ".jpg"
            writing = WriteFlags(
                folders.draw and folders.draw / f"{within}{picture}",
                folders.save and folders.save / f"{within}.npz",
            )
            jobs.append(Job(str(path), path, writing))
    return jobs


def _files_in(folder: Path, outputs: Sequence[Path]) -> list[Path]:
    """The input files in a folder. Text files, often notes or labels, count only if alone."""
    files = sorted(_walk(folder, {realpath(each) for each in outputs}))
    kinds = {kind for path in files if (kind := kind_of(path))}
    kinds = kinds - {FileKind.TEXT} or kinds
    if not kinds:
        raise InputError(f"{str(folder)!r} holds no images, videos or tensor files")
    if others := [path for path in files if kind_of(path) not in kinds]:
        warnings.warn(
            f"{len(others)} file(s) of other kinds are passed over, such as {str(others[0])!r}",
            stacklevel=1,
        )
    return [path for path in files if kind_of(path) in kinds]


def _walk(folder: Path, left_out: set[str]) -> Iterator[Path]:
    """The files below a folder, but for hidden ones. Links to folders are listed, not followed."""

    def fail(error: OSError) -> None:
        raise InputError(f"{error.filename!r} cannot be listed: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=fail):
        inner = (Path(parent, name) for name in folders if not name.startswith("."))
        kept = [path for path in inner if realpath(path) not in left_out]
        folders[:] = [path.name for path in kept]
        yield from filter(Path.is_symlink, kept)
        yield from (Path(parent, name) for name in names if not name.startswith("."))
