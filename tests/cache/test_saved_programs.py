"""`save_programs` and `programs=`, with the cache off. `flatc` is the oracle for the format."""

import json
import pickle
import shutil
import subprocess

import numpy as np
import pytest
from cache.starts import EXPECTED, MODEL, X, assert_right, dense_model, new_start
from conftest import missing
from formats.onnx_builder import Builder

import foveal as fv
from foveal.backends.binaries import Binary
from foveal.formats.cl_context import NamedBinary, read_programs, write_programs
from foveal.runtime.saved_programs import _as_program

ON_BOTH = pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SCHEMA = """
namespace armnn;
table Program { name: string; binary: [ubyte]; }
table ClContext { programs: [Program]; }
root_type ClContext;
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "programs.bin"


@pytest.fixture
def flatc(tmp_path):
    if not shutil.which("flatc"):
        missing("flatc is not installed; Debian has it as flatbuffers-compiler")

    def call(action, *files, schema=SCHEMA):
        (tmp_path / "schema.fbs").write_text(schema)
        command = ["flatc", action, "--strict-json", "schema.fbs", *files]
        subprocess.run(command, cwd=tmp_path, check=True)

    return call


@ON_BOTH
def test_saved_kernels_are_not_compiled(backend, file):
    fv.load(MODEL).save_programs(file)
    with new_start(backend) as done:
        model = fv.load(MODEL, programs=file)
        assert_right(model(X))
        assert_right(pickle.loads(pickle.dumps(model))(X))
    assert "compile" not in done


def test_a_model_from_the_cache_saves_the_same_file(file, entry_folder):
    fv.load(MODEL).save_programs(file)
    cold = file.read_bytes()
    with new_start() as done:
        fv.load(MODEL, programs=file).save_programs(file)
    assert not done and file.read_bytes() == cold


def test_the_file_covers_bodies_from_the_cache(file, entry_folder):
    fv.load(MODEL).save_programs(file)
    retrained, expected = dense_model(seed=1)
    with new_start() as done:
        assert_right(fv.load(retrained, programs=file)(X), expected)
    assert done == {"read", "trace", "plan"}


def test_flatc_reads_what_is_written(file, flatc):
    fv.load(MODEL).save_programs(file)
    flatc("--json", "--", file, schema=f'{SCHEMA} file_identifier "ARMN";')
    listed = json.loads(file.with_suffix(".json").read_text())["programs"]
    assert [(p["name"].encode(), bytes(p["binary"])) for p in listed] == read_programs(
        file.read_bytes()
    )
    assert listed and all(p["name"].startswith("foveal/1 ") for p in listed)


def test_arm_nns_own_file_is_read_and_passed_over(file, flatc):
    listed = [{"name": "gemm_-DM0=4", "binary": [1, 2, 3]}, {"name": "a"}, {"binary": [7]}, {}]
    file.with_suffix(".json").write_text(json.dumps({"programs": listed}))
    flatc("--binary", file.with_suffix(".json"))
    assert b"ARMN" not in file.read_bytes()
    expected = [(b"gemm_-DM0=4", b"\1\2\3"), (b"a", b""), (b"", b"\7"), (b"", b"")]
    assert read_programs(file.read_bytes()) == expected
    assert_one_warning(file, "4 of its 4 programs are not Foveal's")


def assert_one_warning(file, text, backend="cpu"):
    with new_start(backend) as done, pytest.warns(UserWarning, match=text) as caught:
        assert_right(fv.load(MODEL, programs=file)(X))
    assert len(caught) == 1 and "compile" in done


def restated(program, **changes):
    """With a checksum that fits."""
    _, identity, *kernels, _ = program.name.decode().split()
    return _as_program(Binary(identity, kernels, program.binary)._replace(**changes))


FAULTS = {
    "damaged": lambda p: p._replace(binary=p.binary[:-1] + b"?"),
    "for another device, driver or release": lambda p: restated(p, identity="0" * 64),
    "refused by the driver": lambda p: restated(p, code=bytes(len(p.binary))),
    "from a later release": lambda p: NamedBinary(p.name.replace(b"/1 ", b"/2 "), p.binary),
    "for another model": lambda p: restated(p, kernels=("another",)),
}


@ON_BOTH
@pytest.mark.parametrize("fault", FAULTS)
def test_programs_that_do_not_match_are_compiled_afresh(fault, backend, file):
    fv.load(MODEL).save_programs(file)
    file.write_bytes(write_programs(list(map(FAULTS[fault], read_programs(file.read_bytes())))))
    assert_one_warning(file, fault, backend)


@pytest.mark.parametrize("content", [b"", b"\0\0", MODEL[:500], b"<html>Not found</html>"], ids=len)
def test_a_file_that_holds_no_programs_is_passed_over(content, file):
    file.write_bytes(content)
    assert_one_warning(file, "damaged, or is not a file of programs")


def test_a_small_file_cannot_stand_for_a_huge_one():
    content = bytearray(
        write_programs([NamedBinary(b"", bytes(1000))] + [NamedBinary(b"", b"")] * 9)
    )
    start = content.index((10).to_bytes(4, "little")) + 4
    offsets = np.frombuffer(content, "<u4", 10, start)
    offsets[:] = offsets[0] - 4 * np.arange(10)
    with pytest.raises(fv.InputError, match="damaged"):
        read_programs(bytes(content))


def test_changing_shapes_save_all_that_has_run(file):
    content, _ = dense_model(free_axes=[0])
    model = fv.load(content)
    with pytest.raises(fv.InputError, match="give example inputs"):
        model.save_programs(file)
    model(X)
    model.save_programs(file, X.repeat(10, 0))
    with new_start() as done:
        model = fv.load(content, programs=file)
        for count in (1, 10, 33):
            assert_right(model(X.repeat(count, 0)), EXPECTED.repeat(count, 0))
    assert "compile" not in done


def test_every_part_of_a_model_with_control_flow_is_saved(file):
    g = Builder()
    values = g("Relu", g.input(X[0]))
    content, (expected,) = g.finish(g("Tile", values, g("Abs", g.input(np.int64([-2])))))
    (model := fv.load(content))(*g.inputs)
    model.save_programs(file)
    with new_start() as done:
        assert_right(fv.load(content, programs=file)(*g.inputs), expected)
    assert "compile" not in done


def test_a_jitted_function_saves_its_kernels(file):
    fv.jit(fv.nn.softmax).save_programs(file, X)
    with new_start() as done:
        assert_right(fv.jit(fv.nn.softmax, programs=file)(X).sum(axis=1), [1, 1])
    assert "compile" not in done


def test_paths_that_cannot_be_used_are_named(tmp_path):
    with pytest.raises(fv.InputError, match=r"cannot read .*absent"):
        fv.load(MODEL, programs=tmp_path / "absent")
    with pytest.raises(fv.InputError, match="programs takes the path of a file"):
        fv.load(MODEL, programs=3)
    with pytest.raises(fv.InputError, match="cannot write"):
        fv.load(MODEL).save_programs(tmp_path)
