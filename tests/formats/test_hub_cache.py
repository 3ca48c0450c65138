"""External weights in the layouts of Hugging Face's cache."""

import hashlib
import os
from pathlib import Path

import pytest
from formats.test_onnx_files import assert_loads, folder  # noqa: F401

import foveal as fv

NAMES = ("model.onnx", "weights.bin")


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def download(file, cache, *, is_shared=True, repository="models--owner--net"):
    """Gives its place in the snapshot."""
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    blob = cache / repository / "blobs" / digest
    stored = cache / "blobs" / digest[:2] / digest if is_shared else blob
    stored.parent.mkdir(parents=True, exist_ok=True)
    file.rename(stored)
    if is_shared:
        link(blob, stored)
    return link(cache / repository / "snapshots" / ("a" * 40) / "onnx" / file.name, blob)


@pytest.fixture
def files(folder):  # noqa: F811
    return [folder / name for name in NAMES]


@pytest.mark.parametrize("shared", [(), NAMES[:1], NAMES[1:], NAMES])
def test_either_file_may_be_in_the_shared_store(files, tmp_path, shared):
    places = [download(file, tmp_path / "hub", is_shared=file.name in shared) for file in files]
    assert_loads(places[0])
    assert_loads(
        link(tmp_path / "moved", tmp_path / "hub") / places[0].relative_to(tmp_path / "hub")
    )
    own_links = [link(tmp_path / "project" / place.name, place) for place in places]
    assert_loads(own_links[0])


@pytest.mark.parametrize("way", ["snapshot", "blob", "store", "look-alike", "repository"])
def test_link_to_an_unrelated_file_is_refused(files, tmp_path, way):
    cache, secret = tmp_path / "hub", tmp_path / "secret" / "weights.bin"
    secret.parent.mkdir()
    secret.write_bytes(files[1].read_bytes())
    model, weights = (download(file, cache) for file in files)
    blob, stored = Path(os.path.normpath(weights.parent / weights.readlink())), weights.resolve()
    if way == "repository":
        link(weights, download(secret, cache, repository="models--owner--private"))
    elif way == "look-alike":
        link(blob, download(secret, tmp_path / "elsewhere").resolve())
    else:
        link({"snapshot": weights, "blob": blob, "store": stored}[way], secret)
    with pytest.raises(fv.ModelError, match="outside the model's folder"):
        fv.load(model)


def test_link_that_leads_to_itself_is_an_error(files):
    link(files[1], files[1])
    with pytest.raises(fv.ModelError, match=r"weights\.bin"):
        fv.load(files[0])
