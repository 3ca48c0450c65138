"""The program that is timed: it loads a model in one engine, and feeds it a seeded stream.

It imports only NumPy and that engine. A sample of each call's first output goes to standard output,
and then the seconds that each call took.
"""

from __future__ import annotations

import importlib
import io
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Infer: TypeAlias = Callable[[Mapping[str, Array]], Sequence[Array]]
Shapes: TypeAlias = Mapping[str, Sequence[Any]]
"""The shape of each input, as the file states it."""
Random: TypeAlias = np.random.Generator

SAMPLES = 512
NEW_TOKENS = 150

_LONGEST_PROMPT = 40
_HEAD_SIZE = 64
"""SmolLM2's, which ONNX Runtime GenAI's file leaves open."""


def sentences(run: Infer, inputs: Shapes, random: Random) -> Iterator[Array]:
    """80 batches of 1 to 16 sentences, each padded to its longest, of up to 96 tokens."""
    for _ in range(80):
        lengths = random.integers(4, random.integers(8, 97), random.integers(1, 17))
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        ids = random.integers(1000, 20000, mask.shape) * mask
        yield run({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask})[0]


def text_lines(run: Infer, inputs: Shapes, random: Random) -> Iterator[Array]:
    """40 batches of 1 to 6 lines, 320 to 900 pixels wide."""
    for _ in range(40):
        shape = random.integers(1, 7), 3, 48, random.integers(320, 901)
        yield run(dict.fromkeys(inputs, _pixels(random, shape)))[0]


def pages(run: Infer, inputs: Shapes, random: Random) -> Iterator[Array]:
    """20 pages, with sides of 480 to 1,280 pixels."""
    for _ in range(20):
        shape = 1, 3, *random.integers(15, 41, 2) * 32
        yield run(dict.fromkeys(inputs, _pixels(random, shape)))[0]


def phonemes(run: Infer, inputs: Shapes, random: Random) -> Iterator[Array]:
    """20 sentences of 15 to 200 symbols."""
    for length in random.integers(15, 201, 20):
        yield run(sentence(length, random))[0]


def sentence(length: int, random: Random) -> dict[str, Array]:
    """Piper's inputs for so many symbols. They are spoken without noise, so that engines agree."""
    symbols = random.integers(14, 120, (1, length)) * (np.arange(length) % 2)
    scales = np.array([0, 1, 0], np.float32)
    return {"input": symbols, "input_lengths": np.array([length]), "scales": scales}


def frames(run: Infer, inputs: Shapes, random: Random) -> Iterator[Array]:
    """200 sequences of 20 to 400 steps."""
    ((name, (_, *frame)),) = inputs.items()
    for steps in random.integers(20, 401, 200):
        yield run({name: random.random((steps, *frame), np.float32)})[0]


def tokens(run: Infer, inputs: Shapes, random: Random) -> Iterator[Array]:
    """A prompt of 5 to 40 tokens, and then 150 single ones, with a cache that starts empty."""
    names = [name for name in inputs if name.startswith("past")]
    cache: Sequence[Array] = [np.zeros((1, inputs[n][1], 0, inputs[n][3]), "f4") for n in names]
    for count in _token_counts(random):
        feeds = dict(zip(names, cache, strict=True))
        feeds["ids"] = random.integers(1000, 20000, (1, count))
        feeds["pos"] = cache[0].shape[2] + np.arange(count)[None]
        logits, *cache = run(feeds)
        yield logits


def masked_tokens(run: Infer, inputs: Shapes, random: Random) -> Iterator[Array]:
    """`tokens`, for the inputs that ONNX Runtime GenAI gives a model."""
    cache, total = _caches(inputs, 0), 0
    for count in _token_counts(random):
        ids, total = random.integers(1000, 20000, (1, count)), total + count
        feeds = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}
        logits, *present = run(feeds | cache)
        cache = dict(zip(cache, present, strict=True))
        yield logits


def _token_counts(random: Random) -> list[int]:
    return [int(random.integers(5, _LONGEST_PROMPT + 1))] + [1] * NEW_TOKENS


def _caches(inputs: Shapes, length: int) -> dict[str, Array]:
    names = [name for name in inputs if name.startswith("past")]
    return {name: np.zeros((1, inputs[name][1], length, _HEAD_SIZE), "f4") for name in names}


def _pixels(random: Random, shape: Sequence[Any]) -> Array:
    """Dark and light cells of 4 by 4 pixels, which give a detector strokes to find."""
    *planes, height, width = shape
    cells = random.random((*planes, -(-height // 4), -(-width // 4)), np.float32) * 2 - 1
    return np.ascontiguousarray(cells.repeat(4, -1).repeat(4, -2)[..., :height, :width])


def _foveal(path: str, threads: int, backend: str) -> tuple[Infer, Shapes]:
    import foveal as fv

    model = fv.load(path, threads=threads, backends=backend)
    return lambda feeds: [*model.run(feeds).values()], {x.name: x.shape for x in model.inputs}


def _session(library: Any, path: str, threads: int, backend: str = "") -> tuple[Any, Shapes]:
    options = library.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    provider = "OpenCLExecutionProvider" if backend.startswith("opencl") else "CPUExecutionProvider"
    session = library.InferenceSession(path, options, providers=[provider])
    return session, {x.name: x.shape for x in session.get_inputs()}


def plain(path: str, threads: int, backend: str) -> tuple[Infer, Shapes]:
    """The model under `fv.load`, or without a back end in ONNX Runtime."""
    if backend:
        return _foveal(path, threads, backend)
    session, inputs = _session(importlib.import_module("onnxruntime"), path, threads)
    return lambda feeds: session.run(None, feeds), inputs


def with_bound_cache(path: str, threads: int, backend: str) -> tuple[Infer, Shapes]:
    """A decoder whose past and present are one buffer, in the drop-in or in ONNX Runtime.

    What it returns takes no cache, and gives only the logits.
    """
    library = importlib.import_module("foveal.interop.onnxruntime" if backend else "onnxruntime")
    session, inputs = _session(library, path, threads, backend)
    binding, caches = session.io_binding(), _caches(inputs, _LONGEST_PROMPT + NEW_TOKENS)
    values = {name: library.OrtValue.ortvalue_from_numpy(each) for name, each in caches.items()}
    binding.bind_output("logits")
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")  # Or it would keep the shape of the call before.
        session.run_with_iobinding(binding)
        return [binding.get_outputs()[0].numpy()]

    return run, {name: shape for name, shape in inputs.items() if name not in values}


def main(stream: str, engine: str, path: str, seed: str, threads: str, backend: str = "") -> None:
    """Runs a stream on Foveal, or without a back end on ONNX Runtime."""
    infer, inputs = globals()[engine](path, int(threads), backend)
    seconds = []

    def run(feeds: Mapping[str, Array]) -> Sequence[Array]:
        start = time.perf_counter()
        outputs: Sequence[Array] = infer(feeds)
        seconds.append(time.perf_counter() - start)
        return outputs

    results = globals()[stream](run, inputs, np.random.default_rng(int(seed)))
    samples = [each.ravel()[:: each.size // SAMPLES + 1].copy() for each in results]
    np.savez(file := io.BytesIO(), *samples, seconds)
    sys.stdout.buffer.write(file.getvalue())


if __name__ == "__main__":
    main(*sys.argv[1:])
