"""The CPU templates on every instruction set that this machine can run."""

import numpy as np
import pytest
from backends.template_cases import ATTENTION, LAYERS, assert_matches_reference

import foveal as fv
from foveal.backends.cpu import target

RUNNABLE = [each.name for each in target.runnable_instruction_sets()]


@pytest.mark.parametrize("instruction_set", RUNNABLE)
@pytest.mark.parametrize("name", LAYERS | ATTENTION)
def test_layers_match_the_reference(name, instruction_set):
    assert_matches_reference(name, backends=[f"cpu:{instruction_set}"])


@pytest.mark.parametrize("instruction_set", RUNNABLE)
def test_every_float16_converts_as_in_numpy(instruction_set):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    convert = fv.jit(
        lambda x, dtype: x.astype(dtype), backends=f"cpu:{instruction_set}", fallback=False
    )
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = (exact + np.roll(exact, 1)) / 2
        near = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
        floats = np.concatenate([exact, ties, *near, np.float32([65519.99, 65520, 1e38, 1e-45])])
        pairs = [(halves, exact), (floats, floats.astype(np.float16))]
    for given, expected in pairs:
        found, is_number = convert(given, expected.dtype.name), ~np.isnan(expected)
        assert np.isnan(found[~is_number]).all()
        assert found[is_number].tobytes() == expected[is_number].tobytes()


def test_an_instruction_set_that_the_processor_lacks_is_refused():
    lacking = next(name for name in target.INSTRUCTION_SETS if name not in RUNNABLE)
    with pytest.raises(fv.InputError, match=RUNNABLE[0]):
        fv.jit(abs, backends=[f"cpu:{lacking}"])(np.ones(3))


@pytest.mark.skipif("sse2" not in RUNNABLE, reason="these are features of x86")
@pytest.mark.parametrize(
    ("hidden", "expected", "absent"),
    [("avx512f", "avx2", "avx512"), ("sse4.2", "sse2", "avx"), ("avx", "sse2", "f")],
)
def test_no_feature_brings_back_one_that_is_hidden(hidden, expected, absent, monkeypatch):
    best = target.INSTRUCTION_SETS["avx512-vnni"]
    granted = best.features.union(*best.extensions) - {hidden}
    monkeypatch.setattr(target, "host_features", lambda: granted)
    monkeypatch.delenv(target.TARGET_VARIABLE, raising=False)
    found = target.host_target()
    assert found.instructions.name == expected and found.features <= granted
    assert not [feature for feature in found.features if feature.startswith(absent)]
