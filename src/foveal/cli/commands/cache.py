"""`foveal cache`."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from foveal.cache.folder import (
    LIMIT_VARIABLE,
    cache_folder,
    entries_folder,
    listing,
    obstacle,
    shrink,
    size_limit,
)
from foveal.cli.flags import Json
from foveal.cli.terminal import say, say_json
from foveal.core.errors import FovealError


def cache(
    action: Annotated[Literal["show", "clear"], typer.Argument(help="What to do.")] = "show",
    as_json: Json = False,
) -> None:
    """Show the cache of compiled programs, or clear it.

    Clearing keeps the results of `foveal tune`, which cannot be made again as quickly.
    """
    folder, limit = entries_folder(), size_limit()
    count, size = _contents()
    if action == "clear":
        before = {path for path, _ in listing(folder)}
        shrink(folder, 0)
        if stuck := before.intersection(path for path, _ in listing(folder)):
            raise FovealError(f"{len(stuck)} files in {folder} cannot be removed")
        if as_json:
            say_json({"folder": cache_folder(), "removed_entries": count, "removed_bytes": size})
        else:
            say(f"Removed {count} entries, {_mebibytes(size)}, from {folder}")
        return
    fault = obstacle()
    if as_json:
        record = {"entries": count, "bytes": size, "limit_bytes": limit, "unused_because": fault}
        say_json({"folder": cache_folder(), **record})
        return
    say(f"Folder    {cache_folder()}")
    say(f"Programs  {count} entries, {_mebibytes(size)}")
    say(f"Limit     {_mebibytes(limit)}, which {LIMIT_VARIABLE} changes")
    if fault:
        say(f"Nothing is cached, since {fault}.")


def _contents() -> tuple[int, int]:
    sizes = [status.st_size for _, status in listing(entries_folder())]
    return len(sizes), sum(sizes)


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
