"""A pickle holds a model's path, and never answers with what has since been put there."""

import pickle

import numpy as np
import onnx
import pytest
from formats.onnx_models import node_model

import foveal as fv

X = np.ones(4, np.float32)


def deploy(path, gain, *, is_external):
    path.with_name("weights").unlink(missing_ok=True)
    model = node_model("Mul", X, X * gain)
    onnx.save(model, path, save_as_external_data=is_external, location="weights", size_threshold=0)


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("backends", ["cpu", "reference"])
def test_other_weights_are_an_error(tmp_path, entry_folder, backends, is_external):
    deploy(path := tmp_path / "net.onnx", 2, is_external=is_external)
    pickles = [pickle.dumps(fv.load(path, backends=backends)) for _ in ("cold", "warm")]
    deploy(path, 3, is_external=is_external)
    for lost in map(pickle.loads, pickles):
        with pytest.raises(fv.ModelError, match="have changed since it was loaded"):
            lost(X)
    deploy(path, 2, is_external=is_external)
    for model in map(pickle.loads, pickles):
        np.testing.assert_array_equal(model(X), 2 * X)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_process_without_a_cache_takes_the_pickle(tmp_path, monkeypatch, is_external):
    deploy(path := tmp_path / "net.onnx", 2, is_external=is_external)
    pickled = pickle.dumps(fv.load(path))
    monkeypatch.setattr("foveal.runtime.persist.program_cache.open_entries", lambda options: None)
    np.testing.assert_array_equal(pickle.loads(pickled)(X), 2 * X)


def test_unpickling_does_not_raise_as_that_would_hang_a_pool(tmp_path):
    deploy(path := tmp_path / "net.onnx", 2, is_external=False)
    pickled = pickle.dumps(fv.load(path))
    path.unlink()
    lost = pickle.loads(pickled)
    for use in (lambda: lost.run({"x": X}), lambda: lost.inputs, lambda: pickle.dumps(lost)):
        with pytest.raises(fv.ModelError, match="does not exist"):
            use()
