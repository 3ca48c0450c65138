"""What one engine does in a process of its own, to find how much memory it needs."""

from __future__ import annotations

import importlib
import pickle
import re
import sys
from pathlib import Path

import numpy as np

import foveal as fv
from foveal.tools.rivals import RIVALS, Inference, Tensors

_RUNS = 3


def _measure(name: str, path: Path, inputs: Tensors, threads: int) -> tuple[int, int, Tensors]:
    """The most bytes that were resident before the model was loaded, and after it has run."""
    rival = next((each for each in RIVALS if each.name == name), None)
    if rival:
        rival.load_library()
    else:
        importlib.import_module(f"foveal.formats{path.suffix}")
        fv.nn.relu(np.ones(1, np.float32))
    fixed = _peak_bytes()
    infer = (rival.prepare if rival else _foveal)(path, inputs, threads)
    for _ in range(_RUNS):
        outputs = infer()
    return fixed, _peak_bytes(), dict(outputs)


def _foveal(path: Path, inputs: Tensors, threads: int) -> Inference:
    model = fv.load(path, threads=threads, fallback=False)
    return lambda: model.run(inputs)


def _peak_bytes() -> int:
    """This process's peak resident size. `getrusage` would include the peak of its parent."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(_measure(*pickle.load(sys.stdin.buffer))))
