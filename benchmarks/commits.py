"""The package as another commit had it, for comparing with the working tree."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def source_at(commit: str, folder: Path) -> Path:
    """Unpacks a commit's package into a new folder, and gives the path to import it from."""
    archive = folder.with_suffix(".zip")
    command = ["git", "archive", "--output", str(archive), "--end-of-options", commit, "src"]
    if subprocess.call(command, cwd=ROOT):
        raise SystemExit(f"{commit!r} is not a commit of this project.")
    shutil.unpack_archive(archive, folder)
    return folder / "src"
