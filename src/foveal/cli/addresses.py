"""What may stand for a model on the command line."""

from __future__ import annotations

import os
import re
from pathlib import Path

from foveal import zoo
from foveal.core.errors import ModelError
from foveal.zoo.hub import fetch

_HUB = "hf://"
_ON_THE_HUB = re.compile(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)")


def locate(address: str) -> Path | str:
    """The model's file, downloaded if need be, or its name in the zoo."""
    if address.startswith(_HUB):
        return _download(address)
    # Path's own test would raise for a name that is too long.
    return Path(address) if os.path.isfile(address) else address  # noqa: PTH113


def is_in_zoo(address: str) -> bool:
    return locate(address) in zoo.NAMES


def _download(address: str) -> Path:
    if not (parts := _ON_THE_HUB.fullmatch(address)):
        raise ModelError(f"{address!r} names no file; write hf://OWNER/NAME[@REVISION]/FILE")
    repository, revision, filename = parts.groups()
    return fetch(repository, filename, revision)
