"""Stale and damaged entries, and folders that cannot be used or trusted."""

import contextlib
import dataclasses
import errno
import json
import os
import stat

import numpy as np
import pytest
from cache.starts import (
    MODEL,
    STAGES,
    X,
    assert_right,
    new_start,
    output_of,
    replace_contents,
    start_python,
)

import foveal as fv
from foveal.backends.cpu.target import host_target
from foveal.backends.llvm.compiler import Compiler
from foveal.backends.opencl.driver.devices import choose_device, identity_of
from foveal.backends.registry import open_loader
from foveal.cache.entries import Entries
from foveal.cache.keys import name_for
from foveal.core.drafts import Draft
from foveal.runtime.options import current_options

pytestmark = pytest.mark.usefixtures("entry_folder")

ON_BOTH = pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)


def start(backend="cpu"):
    with new_start(backend) as done:
        assert_right(fv.load(MODEL)(X))
    return done


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [flipped, lambda b: b[:-1], lambda b: b""])
def test_each_damaged_entry_is_passed_over_and_all_are_rebuilt(damage, entry_folder):
    start()
    for path in list(entry_folder.iterdir()):
        whole = path.read_bytes()
        replace_contents(path, damage(whole))
        start()
        replace_contents(path, whole)
    for path in list(entry_folder.iterdir()):
        replace_contents(path, damage(path.read_bytes()))
    assert "compile" in start()
    assert not start()


@ON_BOTH
def test_another_identity_compiles_afresh(backend, monkeypatch):
    start(backend)
    loader = open_loader(backend, current_options().thread_count)
    for holder in (loader, loader._session if backend == "opencl" else loader._compiler):
        monkeypatch.setattr(holder, "identity", name_for("after an upgrade"))
    assert "compile" in start(backend)
    assert not start(backend)


class Changed:
    """A device or platform, with one of its strings changed."""

    def __init__(self, original, path):
        self._original, (self._name, _, self._rest) = original, path.partition(".")

    def __getattr__(self, name):
        value = getattr(self._original, name)
        if name != self._name:
            return value
        return Changed(value, self._rest) if self._rest else f"{value} r2"


SHARED_STRINGS = ["name", "vendor", "version", "profile", "extensions"]


@pytest.mark.parametrize(
    "path",
    [*SHARED_STRINGS, "driver_version", "opencl_c_version"]
    + [f"platform.{name}" for name in SHARED_STRINGS],
)
def test_every_opencl_string_is_part_of_the_identity(path, opencl):
    device = choose_device("")
    assert identity_of(Changed(device, path)) != identity_of(device)


def test_every_feature_is_part_of_a_processors_identity():
    target = host_target()
    fewer = dataclasses.replace(target, features=target.features - {max(target.features)})
    assert Compiler(fewer.machine).identity != Compiler(target.machine).identity


@ON_BOTH
def test_a_binary_that_the_driver_refuses_is_built_again(backend, entry_folder):
    start(backend)
    with new_start(backend):
        (model := fv.load(MODEL))(X)
        genuine = {code.binary.code for p in model._host_program().artifacts() for code in p.code}
    for path in list(entry_folder.iterdir()):
        contents = bytes(Entries.open().read(path.name))
        for code in genuine:
            contents = contents.replace(code, bytes(len(code)))
        Entries.open().write([contents], path.name)
    assert "compile" in start(backend)
    assert not start(backend)


def test_all_that_it_writes_is_private(entry_folder):
    earlier = os.umask(0)
    try:
        start()
    finally:
        os.umask(earlier)
    modes = {
        stat.S_IMODE(path.stat().st_mode)
        for path in [entry_folder.parent, entry_folder, *entry_folder.iterdir()]
    }
    assert modes == {0o700, 0o600}


@pytest.mark.parametrize("mode", [0o777, 0o770])
@pytest.mark.parametrize("is_outer", [True, False])
def test_a_folder_that_others_can_write_is_neither_read_nor_written(mode, is_outer, entry_folder):
    start()
    (entry_folder.parent if is_outer else entry_folder).chmod(mode)
    before = {path: path.stat().st_mtime_ns for path in entry_folder.iterdir()}
    with pytest.warns(UserWarning, match="others can write") as caught:
        assert "compile" in start()
    assert len(caught) == 1
    assert before == {path: path.stat().st_mtime_ns for path in entry_folder.iterdir()}


def test_another_users_folder_is_not_trusted(monkeypatch):
    start()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(UserWarning, match="others can write"):
        assert "compile" in start()


def test_an_entry_that_others_can_write_is_not_trusted(entry_folder):
    start()
    for path in entry_folder.iterdir():
        path.chmod(0o666)
    assert "compile" in start()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("trouble", ["no home", "a file in the way"])
def test_it_works_where_no_folder_can_be_made(trouble, tmp_path, monkeypatch, foveal):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv("FOVEAL_CACHE_DIR", "" if trouble == "no home" else "file/cache")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    assert "compile" in start() & start()
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]
    assert "cannot be made" in foveal("cache").lines[-1]


@pytest.mark.filterwarnings("error")
def test_a_read_only_cache_is_still_read(monkeypatch):
    start()

    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    # Permissions would not stop root.
    monkeypatch.setattr(Draft, "__enter__", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert not start()
    assert_right(fv.jit(lambda x: x + 41)(X), X + 41)


@pytest.mark.filterwarnings("error")
def test_a_full_disk_leaves_no_part_of_an_entry(entry_folder):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, usual[1]))
    try:
        start()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert all(Entries.open().read(path.name) is not None for path in entry_folder.iterdir())
    assert start() == STAGES - {"lower", "compile"}
    assert not start()


START = "import sys, numpy as np, foveal as fv; fv.load(sys.argv[1])(np.ones((2, 96), 'f'))"


def test_two_cold_starts_at_once(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    for process in [start_python(START, path, PYTHONHASHSEED=seed) for seed in (1, 2)]:
        output_of(process)
    assert not start()


def test_a_writer_killed_half_way_leaves_the_old_entry(entry_folder, foveal):
    Entries.open().write([b"old"], key := name_for("key"))
    writer = start_python(
        "import os, sys; from foveal.cache.entries import Entries\n"
        "Entries.open().write((bytes(n) if n else os._exit(0) for n in (99999, 0)), sys.argv[1])",
        key,
    )
    output_of(writer)
    assert Entries.open().read(key) == b"old"
    assert len(list(entry_folder.iterdir())) == 2
    foveal("cache", "clear")
    assert not list(entry_folder.iterdir())


def test_the_entry_used_longest_ago_goes_first(entry_folder, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE_LIMIT", "1")
    entries = Entries.open()
    (entry_folder / "notes.txt").write_text("not Foveal's")
    favourite, first = (entries.write([bytes([n]) * 100_000]) for n in (0, 1))
    for number in range(2, 40):
        os.utime(
            entry_folder / entries.write([bytes([number]) * 100_000]), (number + 9, number + 9)
        )
        with contextlib.suppress(OSError):
            os.utime(entry_folder / first, (1, 1))
        assert entries.read(favourite) is not None
        assert sum(path.stat().st_size for path in entry_folder.iterdir()) <= 2**20
    assert entries.read(first) is None
    assert entries.write([bytes(2**20)]) is None
    assert (entry_folder / "notes.txt").exists()


def test_a_large_entry_is_mapped_and_outlives_its_file(entry_folder):
    contents = np.random.default_rng(0).bytes(2**20)
    found = Entries.open().read(key := Entries.open().write([contents]))
    (entry_folder / key).unlink()
    assert found.readonly and found == contents


def test_a_limit_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE_LIMIT", "2GB")
    with pytest.raises(fv.InputError, match="FOVEAL_CACHE_LIMIT must be a whole number of MiB"):
        fv.load(MODEL)


def test_the_command_shows_and_clears_it(entry_folder, foveal):
    start()
    (tuning := entry_folder.parent / "tuning").mkdir()
    sizes = [path.stat().st_size for path in entry_folder.iterdir()]
    shown = json.loads(foveal("cache", "--json").lines[0])
    assert (shown["entries"], shown["bytes"]) == (len(sizes), sum(sizes))
    assert str(entry_folder.parent) in foveal("cache").lines[0]
    assert foveal("cache", "clear").lines[0].startswith(f"Removed {len(sizes)} entries")
    assert tuning.exists() and "compile" in start()
