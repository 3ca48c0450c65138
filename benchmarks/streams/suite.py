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
    chosen = matching(STREAMS, arguments.words)
    compileall.compile_dir(fv.__path__[0], quiet=2)  # As installing it would have.
    rows = []
    for stream in chosen:
        with tempfile.TemporaryDirectory() as folder:
            path = _locate(stream.file, arguments, Path(folder))
            for threads in arguments.threads:
                processes = _Processes(stream, path, threads, Path(folder))
                rows.append(processes.in_turns(arguments.backend, arguments.rounds))
    return {"Streams": rows}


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

    def in_turns(self, backends: Sequence[str], rounds: int) -> Row:
        """The stream's row. Seed 0 fills the cache, and each round then has a seed of its own."""
        own = own_contenders(backends)
        for backend in own.values():
            self._run(0, backend)
        seconds: dict[str, list[float]] = {name: [] for name in (*own, RIVAL)}
        for seed in range(1, rounds + 1):
            elapsed, expected = self._run(seed)
            seconds[RIVAL].append(elapsed)
            for name, backend in own.items():
                elapsed, found = self._run(seed, backend)
                self._check(name, found, expected)
                seconds[name].append(elapsed)
        # Streams differ in length, so it is the round with the median ratio that is reported.
        ratios = [a / b for a, b in zip(seconds[RIVAL], seconds[next(iter(own))], strict=True)]
        middle = ratios.index(statistics.median_low(ratios))
        times = {name: each[middle] for name, each in seconds.items()}
        return Row(self._stream.name, self._threads, list(own), [RIVAL], times)

    def _run(self, seed: int, backend: str = "") -> tuple[float, Array]:
        given = self._stream.feed.__name__, self._path, seed, self._threads, backend
        command = [sys.executable, client.__file__, *map(str, given)]
        start = time.perf_counter()
        child = subprocess.run(command, env=self._environment, stdout=subprocess.PIPE, check=False)
        elapsed = time.perf_counter() - start
        if child.returncode:
            raise SystemExit(f"{backend or RIVAL} failed on {self._stream.name}; see above.")
        return elapsed, np.concatenate(list(np.load(io.BytesIO(child.stdout)).values()))

    def _check(self, name: str, found: Array, expected: Array) -> None:
        allowed = self._stream.tolerance * np.linalg.norm(expected)
        if found.shape != expected.shape or not np.linalg.norm(found - expected) <= allowed:
            raise SystemExit(f"{name} gave a wrong result on {self._stream.name}.")
