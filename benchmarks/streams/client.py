"""The program that is timed: it loads a model in one engine, and feeds it a seeded stream.

It imports only NumPy and that engine. A sample of each call's first output goes to standard output.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Infer: TypeAlias = Callable[[Mapping[str, Array]], Sequence[Array]]
Shapes: TypeAlias = Mapping[str, Sequence[Any]]
"""The shape of each input, as the file states it."""
Random: TypeAlias = np.random.Generator

SAMPLES = 512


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
    for count in [int(random.integers(5, 41))] + [1] * 150:
        feeds = dict(zip(names, cache, strict=True))
        feeds["ids"] = random.integers(1000, 20000, (1, count))
        feeds["pos"] = cache[0].shape[2] + np.arange(count)[None]
        logits, *cache = run(feeds)
        yield logits


def _pixels(random: Random, shape: Sequence[Any]) -> Array:
    """Dark and light cells of 4 by 4 pixels, which give a detector strokes to find."""
    *planes, height, width = shape
    cells = random.random((*planes, -(-height // 4), -(-width // 4)), np.float32) * 2 - 1
    return np.ascontiguousarray(cells.repeat(4, -1).repeat(4, -2)[..., :height, :width])


def _foveal(path: str, threads: int, backend: str) -> tuple[Infer, Shapes]:
    import foveal as fv

    model = fv.load(path, threads=threads, backends=backend)
    return lambda feeds: [*model.run(feeds).values()], {x.name: x.shape for x in model.inputs}


def _onnx_runtime(path: str, threads: int) -> tuple[Infer, Shapes]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds), {x.name: x.shape for x in session.get_inputs()}


def main(stream: str, path: str, seed: str, threads: str, backend: str = "") -> None:
    """Runs a stream on Foveal, or without a back end on ONNX Runtime."""
    engine = _foveal(path, int(threads), backend) if backend else _onnx_runtime(path, int(threads))
    results = globals()[stream](*engine, np.random.default_rng(int(seed)))
    samples = [each.ravel()[:: each.size // SAMPLES + 1].copy() for each in results]
    np.savez(file := io.BytesIO(), *samples)
    sys.stdout.buffer.write(file.getvalue())


if __name__ == "__main__":
    main(*sys.argv[1:])
