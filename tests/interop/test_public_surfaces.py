"""Walks the real packages: every public name, member and parameter of theirs is in the drop-in."""

import dataclasses
import importlib
import inspect

import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

import foveal as fv
from foveal.interop import onnxruntime as stand_in
from foveal.interop.refusals import RefusedClass

LITERT_MODULES = [
    "compiled_model",
    "cpu_kernel_mode",
    "cpu_options",
    "environment",
    "gpu_options",
    "hardware_accelerator",
    "intel_openvino_options",
    "interpreter",
    "options",
    "qualcomm_options",
    "tensor_buffer",
]
MODULES = {
    "onnxruntime": "foveal.interop.onnxruntime",
    **{f"ai_edge_litert.{name}": f"foveal.interop.litert.{name}" for name in LITERT_MODULES},
}


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def is_own(value, package):
    """Not what the module has merely imported from elsewhere."""
    if callable(value):
        return value.__module__.startswith(package)
    return isinstance(value, str)


NAMES = [
    (module, name)
    for module in MODULES
    for name, value in vars(importlib.import_module(module)).items()
    if not name.startswith("_") and is_own(value, module.partition(".")[0])
]
# These take the real engine's native objects, so no client calls them.
NATIVE_CONSTRUCTORS = {"CompiledModel", "Environment", "OrtDevice", "OrtValue", "TensorBuffer"}
# Their attributes are set as they are made.
INSTANCES = {
    "CompiledModel": ["environment"],
    "Options": ["cpu_options", "gpu_options", "hardware_accelerators"],
}


def assert_takes_the_same_arguments(ours, theirs):
    """What is written in C++ has no signature to compare."""
    if not (inspect.isfunction(theirs) or inspect.ismethod(theirs)):
        return
    taken, wanted = (list(inspect.signature(f).parameters.values()) for f in (ours, theirs))
    if any(each.kind == each.VAR_POSITIONAL for each in taken):
        return
    assert [each.name for each in taken] == [each.name for each in wanted], theirs
    if theirs.__qualname__ != "SignatureRunner.__init__":  # It refuses its own defaults.
        for own, other in zip(taken, wanted, strict=True):
            assert own.default is not own.empty or other.default is other.empty, (theirs, own)


@pytest.mark.parametrize(("module", "name"), NAMES)
def test_the_drop_in_has(module, name):
    ours, theirs = (getattr(importlib.import_module(m), name) for m in (MODULES[module], module))
    if isinstance(ours, RefusedClass):
        for call in (ours, *(getattr(ours, member) for member in public(theirs))):
            with pytest.raises(fv.UnsupportedError, match=f"{name} is not implemented: "):
                call()
    elif hasattr(theirs, "__members__"):
        assert {key: each.value for key, each in ours.__members__.items()} == {
            key: each.value for key, each in theirs.__members__.items()
        }
    elif inspect.isclass(theirs):
        fields = (
            [f.name for f in dataclasses.fields(ours)] if dataclasses.is_dataclass(ours) else []
        )
        for member in set(public(theirs)) - {*fields, *INSTANCES.get(name, ())}:
            assert_takes_the_same_arguments(getattr(ours, member), getattr(theirs, member))
        if name not in NATIVE_CONSTRUCTORS:
            assert_takes_the_same_arguments(ours.__init__, theirs.__init__)
    else:
        assert callable(ours) == callable(theirs)
        assert_takes_the_same_arguments(ours, theirs)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_start_the_same(kind):
    ours, theirs = getattr(stand_in, kind)(), getattr(onnxruntime, kind)()
    for name in public(theirs):
        if not callable(usual := getattr(theirs, name)):
            assert getattr(ours, name) == getattr(usual, "value", usual), name


@pytest.mark.parametrize("module", ["_pybind_state", "onnxruntime_pybind11_state"])
def test_capi_has_the_exceptions_and_the_public_names(module):
    ours, theirs = getattr(stand_in.capi, module), onnxruntime_pybind11_state
    for name in public(theirs):
        if inspect.isclass(found := getattr(theirs, name)) and issubclass(found, Exception):
            assert issubclass(getattr(ours, name), fv.FovealError)
        elif hasattr(onnxruntime, name):
            assert getattr(ours, name) is getattr(stand_in, name)
