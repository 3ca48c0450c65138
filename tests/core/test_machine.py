"""`usable_cores` and `usable_memory`, on made-up file systems."""

import os

import pytest

from foveal.core.machine import usable_cores, usable_memory

OWN, MOUNT = "proc/self/cgroup", "sys/fs/cgroup"


def version_1(group, quota):
    folder = f"{MOUNT}/cpu/{group}"
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100\n"}


MACHINES = {
    "no control groups": ({}, 8),
    "no limit": ({OWN: "0::/\n", f"{MOUNT}/cpu.max": "max 100\n"}, 8),
    "a fraction rounds up": ({f"{MOUNT}/cpu.max": "250 100\n"}, 3),
    "less than one": ({f"{MOUNT}/cpu.max": "1 100\n"}, 1),
    "above the affinity": ({f"{MOUNT}/cpu.max": "6400 100\n"}, 8),
    "the tightest ancestor": (
        {OWN: "0::/a/b\n", f"{MOUNT}/a/cpu.max": "200 100", f"{MOUNT}/a/b/cpu.max": "400 100"},
        2,
    ),
    "version 1": ({OWN: "4:cpu,cpuacct:/job\n", **version_1("job", 300)}, 3),
    "version 1 without a limit": (version_1("", -1), 8),
    "another controller's group": ({OWN: "5:memory:/job\n4:cpu:/\n", **version_1("job", 100)}, 8),
    "nonsense": ({OWN: "\nwhat\n0::relative\n", f"{MOUNT}/cpu.max": "5 0"}, 8),
}


def holding(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize("machine", MACHINES)
def test_usable_cores(machine, tmp_path, monkeypatch):
    files, expected = MACHINES[machine]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(4, 12)), raising=False)
    assert usable_cores(holding(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({f"{MOUNT}/memory.max": "max\n"}, 100 * 100),
        ({OWN: "0::/a/b\n", f"{MOUNT}/a/memory.max": "4096\n"}, 4096),
        ({OWN: "5:memory:/job\n", f"{MOUNT}/memory/job/memory.limit_in_bytes": "512\n"}, 512),
    ],
)
def test_usable_memory(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda _: 100, raising=False)
    assert usable_memory(holding(tmp_path, files)) == expected


def test_a_system_without_affinity(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: None)
    assert usable_cores(tmp_path) == 1
