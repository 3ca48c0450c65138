"""What `importlib.metadata` tells of a drop-in, for apps that check their requirements."""

from __future__ import annotations

import os
import re
from importlib.metadata import Distribution
from pathlib import Path


class StatedDistribution(Distribution):
    """A distribution of one package, which has a name and a version but no files."""

    def __init__(self, package: str, version: str) -> None:
        self._package = package
        fields = {
            "Metadata-Version": "2.1",
            "Name": package.replace("_", "-"),
            "Version": version,
            "Summary": f"Foveal's drop-in for {package}",
        }
        self._texts = {
            "METADATA": "".join(f"{name}: {value}\n" for name, value in fields.items()),
            "top_level.txt": f"{package}\n",
        }

    def answers_to(self, name: str | None) -> bool:
        """Whether a search for this name finds it. A search with no name finds all."""
        return name is None or re.sub(r"[-_.]+", "_", name).lower() == self._package

    def read_text(self, filename: str) -> str | None:
        return self._texts.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path
