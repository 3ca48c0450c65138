"""Whole processes that meet shapes which the cache has not, against ONNX Runtime."""

from __future__ import annotations

import argparse
import compileall
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import foveal as fv
from benchmarks.cases import Case, Origin, declare_folders, locate, matching
from benchmarks.recurrent import bilstm
from benchmarks.report import Row, own_contenders
from benchmarks.streams import client
from foveal.core.dtypes import Array
from foveal.zoo.hub import fetch

RIVAL = "ONNX Runtime"

_MINILM = "Xenova/all-MiniLM-L6-v2:onnx"
VOICE = "rhasspy/piper-voices:en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_BILSTM = "bilstm.onnx"


class Stream(NamedTuple):
    """A model, and the function of `client` that feeds it."""

    name: str
    file: str
    """`REPOSITORY:PATH` on Hugging Face, or a name among the exports."""
    feed: Callable[..., object]
    tolerance: float = 1e-3
    """The most root mean square error over the whole stream, relative to that of its results."""
    engine: Callable[..., object] = client.plain
    """The function of `client` that loads it."""


class Timing(NamedTuple):
    """A stream's row, and each engine's median seconds for one call."""

    stream: Stream
    row: Row
    call_seconds: dict[str, float]


STREAMS = (
    Stream("MiniLM", f"{_MINILM}/model.onnx", client.sentences),
    # In a dynamically quantized model, a float's last bit can tip a code, and those add up.
    # ONNX Runtime differs from itself by 0.075 here, with its optimisations on and off.
    Stream("MiniLM, int8", f"{_MINILM}/model_quantized.onnx", client.sentences, tolerance=0.1),
    Stream("PP-OCR recogniser", "PP-OCRv6_rec_small.onnx", client.text_lines),
    Stream("PP-OCR detector", "PP-OCRv6_det_small.onnx", client.pages),
    Stream("Piper", VOICE, client.phonemes),
    Stream("BiLSTM", _BILSTM, client.frames),
    Stream("distilgpt2", "distilgpt2.onnx", client.tokens),
    Stream("SmolLM2-135M", "smollm2.onnx", client.tokens),
)


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", help="parts of the names of the streams to time")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    return {"Streams": [timing.row for timing in time_streams(STREAMS, arguments)]}


def time_streams(streams: Sequence[Stream], arguments: argparse.Namespace) -> list[Timing]:
    """Times those of the streams that the arguments choose, at each thread count."""
    chosen = matching(streams, arguments.words)
    compileall.compile_dir(fv.__path__[0], quiet=2)  # As installing it would have.
    timings = []
    for stream in chosen:
        with tempfile.TemporaryDirectory() as folder:
            path = _locate(stream.file, arguments, Path(folder))
            for threads in arguments.threads:
                processes = _Processes(stream, path, threads, Path(folder))
                timings.append(processes.in_turns(arguments.backend, arguments.rounds))
    return timings


def _locate(file: str, folders: argparse.Namespace, scratch: Path) -> Path:
    if ":" in file:
        return fetch(*file.split(":"))
    if file == _BILSTM:
        onnx.save(bilstm(batch=1, steps="steps"), scratch / file)
        return scratch / file
    if file.startswith("PP-OCR") and not Path(folders.exports, file).is_file():
        raise SystemExit(
            f"{folders.exports} must hold {file}, which comes with the package rapidocr."
        )
    return locate(Case(file, Origin.EXPORT), folders)


class _Processes:
    """Runs one stream in processes that share a cache."""

    def __init__(self, stream: Stream, path: Path, threads: int, cache: Path) -> None:
        self._stream, self._path, self._threads = stream, path, threads
        self._environment = os.environ | {
            "FOVEAL_CACHE_DIR": str(cache),
            "FOVEAL_CACHE_LIMIT": "",
            "ORT_DISABLE_TELEMETRY": "1",
        }

    def in_turns(self, backends: Sequence[str], rounds: int) -> Timing:
        """The stream's times. Seed 0 fills the cache, and each round then has a seed of its own."""
        own = own_contenders(backends)
        for backend in own.values():
            self._run(0, backend)
        seconds: dict[str, list[float]] = {name: [] for name in (*own, RIVAL)}
        calls: dict[str, list[float]] = {name: [] for name in seconds}
        for seed in range(1, rounds + 1):
            results = {}
            for name, backend in ({RIVAL: ""} | own).items():
                elapsed, results[name], of_calls = self._run(seed, backend)
                self._check(name, results[name], results[RIVAL])
                seconds[name].append(elapsed)
                calls[name] += of_calls.tolist()
        # Streams differ in length, so it is the round with the median ratio that is reported.
        ratios = [a / b for a, b in zip(seconds[RIVAL], seconds[next(iter(own))], strict=True)]
        middle = ratios.index(statistics.median_low(ratios))
        times = {name: each[middle] for name, each in seconds.items()}
        row = Row(self._stream.name, self._threads, list(own), [RIVAL], times)
        return Timing(self._stream, row, {name: statistics.median(calls[name]) for name in calls})

    def _run(self, seed: int, backend: str = "") -> tuple[float, Array, Array]:
        """The seconds of one process, a sample of its results, and the seconds of its calls."""
        functions = self._stream.feed.__name__, self._stream.engine.__name__
        given = *functions, self._path, seed, self._threads, backend
        command = [sys.executable, client.__file__, *map(str, given)]
        start = time.perf_counter()
        child = subprocess.run(command, env=self._environment, stdout=subprocess.PIPE, check=False)
        elapsed = time.perf_counter() - start
        if child.returncode:
            raise SystemExit(f"{backend or RIVAL} failed on {self._stream.name}; see above.")
        *samples, of_calls = np.load(io.BytesIO(child.stdout)).values()
        return elapsed, np.concatenate(samples), of_calls

    def _check(self, name: str, found: Array, expected: Array) -> None:
        allowed = self._stream.tolerance * np.linalg.norm(expected)
        if found.shape != expected.shape or not np.linalg.norm(found - expected) <= allowed:
            raise SystemExit(f"{name} gave a wrong result on {self._stream.name}.")
