"""Options, refusals, fallback and plans, with back ends from a made-up plug-in."""

import sys
import types

import numpy as np
import pytest
from operator_checks import assert_close, sample

import foveal as fv
from foveal import nn
from foveal.backends.protocol import Refused
from foveal.backends.reference import ReferenceBackend
from foveal.backends.registry import open_backend
from foveal.runtime.options import current_options

X = sample((3, 5))


class Picky(ReferenceBackend):
    """Takes only the operators named after the colon, as in `picky:add+relu`."""

    def __init__(self, device, threads):
        self.name, self.device = f"picky:{device}", f"{threads} threads"
        self._operators = set(device.split("+"))

    def plan(self, group):
        if not self._operators.issuperset(group.operators):
            return Refused("not to my taste")
        if "unfused" in self._operators and len(group.operators) > 1:
            return Refused("one at a time")
        return super().plan(group)


def unplugged(device, threads):
    raise fv.DeviceError("plug it in")


@pytest.fixture(autouse=True)
def _plug_in(tmp_path, monkeypatch):
    """Installs the two back ends above as another package would."""
    module = types.SimpleNamespace(Picky=Picky, unplugged=unplugged)
    monkeypatch.setitem(sys.modules, "plug_in", module)
    metadata = tmp_path / "plug_in-1.0.dist-info"
    metadata.mkdir()
    (metadata / "entry_points.txt").write_text(
        "[foveal.backends]\npicky = plug_in:Picky\nunplugged = plug_in:unplugged\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def network(x):
    early = nn.relu(x + 1)
    return nn.tanh(nn.sigmoid(early)) + early


def check(**options):
    """The plan of `network`, whose result must be right."""
    function = fv.jit(network, **options)
    early = np.maximum(X + 1, 0)
    assert_close(function(X), np.tanh(1 / (1 + np.exp(-early))) + early)
    return function.explain(X)


def placed(plan):
    return [(kernel.backend, *kernel.operators) for kernel in plan.kernels]


def test_each_operator_goes_to_the_first_back_end_that_takes_it():
    first, second = "picky:add+relu", "picky:add+tanh"
    plan = check(backends=[first, second])
    assert placed(plan) == [
        (first, "add", "relu"),
        ("cpu", "sigmoid"),
        (second, "tanh"),
        (first, "add"),
    ]
    assert [(each.operator, each.backend, each.reason) for each in plan.refusals] == [
        ("sigmoid", first, "not to my taste"),
        ("sigmoid", second, "not to my taste"),
        ("tanh", first, "not to my taste"),
    ]


def test_what_cpu_refuses_goes_to_reference(monkeypatch):
    monkeypatch.setattr(type(open_backend("cpu", 1)), "plan", lambda *_: Refused("not today"))
    plan = check()
    assert placed(plan) == [("reference", "add", "relu", "sigmoid", "tanh", "add")]
    assert {(each.backend, each.reason) for each in plan.refusals} == {("cpu", "not today")}


def test_without_fallback_one_error_lists_every_refusal():
    with pytest.raises(fv.UnsupportedError) as raised:
        check(backends="picky:add", fallback=False)
    for operator in ("relu", "sigmoid", "tanh"):
        assert f"{operator} on picky:add: not to my taste" in str(raised.value)
    assert "add on" not in str(raised.value)


def test_without_fallback_later_listed_back_ends_still_serve():
    plan = check(backends="picky:add, reference", fallback=False)
    assert {kernel.backend for kernel in plan.kernels} == {"picky:add", "reference"}


def test_a_refused_fusion_runs_operator_by_operator():
    plan = check(backends="picky:add+relu+sigmoid+tanh+unfused", fallback=False)
    assert [len(kernel.operators) for kernel in plan.kernels] == [1] * 5


def test_a_missing_device_is_passed_over_with_a_warning():
    with pytest.warns(UserWarning, match="plug it in"):
        plan = check(backends=["unplugged", "reference"])
    assert {each.reason for each in plan.refusals} == {"plug it in"}


def test_a_missing_device_is_an_error_if_no_other_is_listed():
    with pytest.raises(fv.DeviceError, match="plug it in"):
        check(backends="unplugged")


def test_a_plan_prints_as_a_table():
    assert str(check(backends=["picky:relu+sigmoid+tanh", "reference"])).splitlines() == [
        "#  back end                 result         operators",
        "1  reference                float32[3, 5]  add",
        "2  picky:relu+sigmoid+tanh  float32[3, 5]  relu",
        "3  picky:relu+sigmoid+tanh  float32[3, 5]  sigmoid + tanh",
        "4  reference                float32[3, 5]  add",
        "",
        "Refused:",
        "  add on picky:relu+sigmoid+tanh: not to my taste (2 times)",
    ]


def test_every_kernel_has_its_source(backend):
    (kernel,) = fv.jit(network).explain(X).kernels
    assert kernel.backend.startswith(backend)
    assert kernel.source.strip()


def test_options_nest_and_are_restored_after_an_error():
    before = current_options()
    with fv.options(backends="reference", threads=3):
        with pytest.raises(KeyError), fv.options(threads=5):
            assert (current_options().backends, current_options().threads) == (("reference",), 5)
            raise KeyError
        assert current_options().threads == 3
    assert current_options() == before
    assert (before.backends, before.fallback) == (("cpu",), True)


def test_a_function_takes_the_options_that_it_was_not_given_from_each_call():
    function = fv.jit(lambda x: x + 1, backends="picky:add")
    for threads in (3, 5):
        with fv.options(backends="reference", threads=threads):
            (kernel,) = function.explain(X).kernels
        assert (kernel.backend, kernel.device) == ("picky:add", f"{threads} threads")


def test_arm_nn_names_are_aliases():
    with fv.options(backends=["GpuAcc", "GpuFsa", "GpuAcc:1", "CpuAcc", "CpuRef"]):
        assert current_options().backends == ("opencl", "opencl:1", "cpu", "reference")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cpu"}, "an option must be one of 'backends', 'fallback'"),
        ({"backends": "cuda"}, "backends takes cpu, opencl, reference, picky, unplugged"),
        ({"backends": []}, "backends must list"),
        ({"backends": None}, "backends must list"),
        ({"backends": [1]}, "backends must list"),
        ({"fallback": "no"}, "fallback must be one of True, False"),
        ({"threads": 0}, "threads must be at least 1"),
        ({"threads": 1.5}, "threads must be a whole number"),
        ({"precision": [[], 1]}, "precision must be one of 'float32', 'float16'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(fv.InputError, match=message):
        fv.jit(network, **options)
    with pytest.raises(fv.InputError, match=message), fv.options(**options):
        pass


def test_a_plug_in_answers_support_queries():
    assert fv.supports("picky:relu", nn.relu, X)
    assert str(fv.supports("picky:relu", nn.tanh, X)) == "no: tanh on picky:relu: not to my taste"
    assert "plug it in" in str(fv.supports("unplugged", nn.relu, X))
