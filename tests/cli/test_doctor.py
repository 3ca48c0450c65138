import functools
import json
import signal
import time
import tomllib
from pathlib import Path

import numpy as np
import pytest

import foveal as fv
from foveal.backends import reference
from foveal.tools import checkup
from foveal.tools.checkup import installation
from foveal.tools.checkup.gpus import unreached_gpus
from foveal.tools.checkup.isolation import in_own_process
from foveal.tools.checkup.opencl import DeviceSummary
from foveal.tools.checkup.trial import run_trial


@pytest.fixture
def vendors(tmp_path, monkeypatch):
    """The folder of OpenCL drivers, with none in it."""
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    return tmp_path


def test_every_device_runs_the_trial(foveal, opencl):
    status, (line,), _ = foveal("doctor", "--json")
    found = {each["subject"]: each for each in json.loads(line)["findings"]}
    assert status == 0 and found["cpu"]["state"] == found["opencl:0"]["state"] == "ok"
    assert found["cpu"]["details"]["targets"].split()[0] in found["cpu"]["summary"]
    assert "OpenCL C" in found["opencl:0"]["details"]["driver"]


def test_having_no_driver_is_no_fault(foveal, vendors, monkeypatch):
    monkeypatch.setattr(checkup, "run_trial", str)
    monkeypatch.setattr(checkup, "unreached_gpus", list)
    status, lines, _ = foveal("doctor")
    assert status == 0 and lines[-1] == "No faults."
    assert any("To mend it" in line and "pocl-opencl-icd" in line for line in lines)


def test_a_required_back_end_is_a_fault_and_its_cause_is_named(foveal, vendors):
    (vendors / "gone.icd").write_text("libgone.so.1\r\n")
    status, lines, _ = foveal("doctor", "-c", "opencl")
    faults = [line for line in lines if line.startswith("fault")]
    assert status == 4 and "no OpenCL driver" in faults[0]
    assert "gone.icd names cannot be loaded" in faults[1] and "libgone.so.1" in faults[1]


def test_a_device_that_fails_is_named_and_the_rest_are_tried(foveal, monkeypatch):
    def trial(backend):
        if backend == "opencl:0":
            raise fv.DeviceError("it ended its process: Aborted")
        return "Sound"

    devices = [DeviceSummary(name, True, {}) for name in ("Shaky", "Sound")]
    monkeypatch.setattr(checkup, "in_own_process", lambda check: check())
    monkeypatch.setattr(checkup, "survey", lambda: (devices, []))
    monkeypatch.setattr(checkup, "run_trial", trial)
    status, lines, _ = foveal("doctor")
    rows = [line.split(maxsplit=2) for line in lines]
    assert status == 4 and ["fault", "opencl:0", "Shaky: it ended its process: Aborted"] in rows
    assert ["ok", "opencl:1", "Sound"] in rows


def test_the_cache_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE_DIR", str(folder := tmp_path / "cache"))
    monkeypatch.setenv("FOVEAL_CACHE_LIMIT", "7")
    assert installation.cache().summary == f"{folder}, with 0 of 7 MiB used"
    folder.chmod(0o777)
    assert installation.cache().is_fault and "go-w" in installation.cache().remedy
    (tmp_path / "file").touch()
    monkeypatch.setenv("FOVEAL_CACHE_DIR", str(tmp_path / "file"))
    assert installation.cache().summary.endswith("cannot be written to")
    monkeypatch.setenv("FOVEAL_CACHE_LIMIT", "lots")
    assert installation.cache().is_fault


def test_every_extra_is_checked():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert {each.subject for each in installation.extras()} == {*project["optional-dependencies"]}


def test_a_wrong_answer_fails_the_trial(monkeypatch):
    evaluate = reference.evaluate_all
    monkeypatch.setattr(reference, "evaluate_all", lambda *x: map(np.negative, evaluate(*x)))
    with pytest.raises(fv.DeviceError, match="float32 matrix product gave a wrong answer"):
        run_trial("reference")


@pytest.mark.parametrize(
    ("check", "seconds", "message"),
    [
        (functools.partial(signal.raise_signal, signal.SIGTERM), 60, "process: Terminated"),
        (functools.partial(time.sleep, 60), 0.05, "no answer in 0.05 s"),
    ],
)
def test_a_crash_or_a_hang_stays_in_its_process(check, seconds, message):
    with pytest.raises(fv.DeviceError, match=message):
        in_own_process(check, seconds)


def test_each_gpu_gets_its_own_advice(tmp_path):
    for node, driver in {
        "renderD128": "panthor",
        "renderD129": "i915",
        "renderD130": "vc4",
    }.items():
        (device := tmp_path / "sys/class/drm" / node / "device").mkdir(parents=True)
        (device / "driver").symlink_to(f"../../drivers/{driver}")
    (tmp_path / "dev/dri").mkdir(parents=True)
    for name in ("dri/renderD128", "mali0"):
        (tmp_path / "dev" / name).touch()
    mesa, hidden, vendor = (diagnosis.remedy for diagnosis in unreached_gpus(tmp_path))
    assert "RUSTICL_ENABLE=panfrost" in mesa and "--device" in hidden and "libmali" in vendor
