"""Weights that an ONNX model keeps in files beside it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from foveal.core.errors import ModelError


def read_external(model: Path | None, entries: Mapping[str, str], size: int) -> bytes:
    """The `size` bytes of one tensor, which `entries` give the place of."""
    location = str(entries.get("location", ""))
    if model is None:
        raise ModelError(f"its data is in {location!r}, so load the model by its path")
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        if length != size:
            raise ModelError(
                f"its shape needs {size} bytes, but {location!r} holds {length} for it"
            )
        file = _file_beside(model, location)
        if not 0 <= offset <= file.stat().st_size - size:
            raise ModelError(f"its data lies beyond the end of {location!r}")
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(size)
    except (OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"its data in {location!r} cannot be read: {error}") from None


def _file_beside(model: Path, location: str) -> Path:
    """A link may lead only to where the model itself is, as in the Hugging Face cache."""
    relative = Path(location)
    file = (model.parent / relative).resolve()
    folders = (model.parent.resolve(), model.resolve().parent)
    if relative.anchor or ".." in relative.parts or not any(map(file.is_relative_to, folders)):
        raise ModelError(f"its data in {location!r} is outside the model's folder")
    if not file.is_file():
        raise ModelError(f"its data is in {location!r}, which is not a file beside the model")
    return file
