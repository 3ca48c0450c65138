"""What may stand for a model on the command line."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path, PurePosixPath

from foveal.core.errors import ModelError
from foveal.formats.models import external_files
from foveal.zoo.hub import fetch

_HUB = "hf://"
_ON_THE_HUB = re.compile(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)")


def locate(address: str) -> Path | str:
    """The model's file, downloaded if need be, or its name in the zoo."""
    if address.startswith(_HUB):
        return _download(address)
    # Path's own test would raise for a name that is too long.
    return Path(address) if os.path.isfile(address) else address  # noqa: PTH113


def files_of(address: str) -> list[Path]:
    """The files that a model is read from, external weights included."""
    if not isinstance(model := locate(address), Path):
        return []
    return [model, *(model.parent / location for location in external_files(model))]


@functools.cache
def _download(address: str) -> Path:
    if not (parts := _ON_THE_HUB.fullmatch(address)) or ".." in address.split("/"):
        raise ModelError(f"{address!r} names no file; write hf://OWNER/NAME[@REVISION]/FILE")
    repository, revision, filename = parts.groups()
    model = fetch(repository, filename, revision)
    for location in external_files(model):
        # At the model's own commit, so that they land in its folder.
        commit = model.parents[filename.count("/")].name
        fetch(repository, str(PurePosixPath(filename).parent / location), commit)
    return model
