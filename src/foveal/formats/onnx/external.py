"""Weights that an ONNX model keeps in files beside it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from foveal.core.errors import ModelError
from foveal.formats.onnx.functions import nodes_within
from foveal.formats.onnx.messages import ModelProto, parse_model

if TYPE_CHECKING:
    from onnx import TensorProto

_HUB_REPOSITORY = re.compile(r"(models|datasets|spaces)--.+")
_SHARED_BLOB = re.compile(r"([0-9a-f]{2})/\1[0-9a-f]{62}")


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


def locations_in(content: bytes) -> set[str]:
    """The files that a model's weights are in. The importer reports what is wrong with either."""
    try:
        model = parse_model(content)
    except ModelError:
        return set()
    entries = (each for tensor in _tensors_in(model) for each in tensor.external_data)
    locations = {str(each.value) for each in entries if each.key == "location"}
    return {each for each in locations if not _leads_out(Path(each))}


def _tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in nodes_within(nodes):
            for attribute in node.attribute:
                yield attribute.t
                yield from attribute.g.initializer


def _leads_out(relative: Path) -> bool:
    """Whether a path is absolute or climbs out of its folder."""
    return bool(relative.anchor) or ".." in relative.parts


def _file_beside(model: Path, location: str) -> Path:
    """The real file at `location`, which must be in the model's folder.

    A link may lead only to where the model itself is, or to a download of its repository.
    """
    relative = Path(location)
    file = (link := model.parent / relative).resolve()
    folders = (model.parent.resolve(), model.resolve().parent)
    if _leads_out(relative) or not (
        any(map(file.is_relative_to, folders)) or _is_download_beside(model, link)
    ):
        raise ModelError(f"its data in {location!r} is outside the model's folder")
    if not file.is_file():
        raise ModelError(f"its data is in {location!r}, which is not a file beside the model")
    return file


def _is_download_beside(model: Path, link: Path) -> bool:
    """Whether both are blobs of one repository in a Hugging Face cache.

    A blob is a file in the repository's `blobs`, or a link from there into the cache's own.
    """
    file = link.resolve()
    for blobs in _folders_on_the_way(model) & _folders_on_the_way(link):
        if blobs.name == "blobs" and _HUB_REPOSITORY.fullmatch(blobs.parent.name):
            store, name = (blobs.parents[1] / "blobs").resolve(), "/".join(file.parts[-2:])
            if file.parent == blobs or (file == store / name and _SHARED_BLOB.fullmatch(name)):
                return True
    return False


def _folders_on_the_way(path: Path) -> set[Path]:
    """The real folder of a path, and of each link that it leads through."""
    passed = set()
    while (path := path.parent.resolve() / path.name) not in passed:
        passed.add(path)
        path = path.parent / path.readlink() if path.is_symlink() else path
    return {each.parent for each in passed}
