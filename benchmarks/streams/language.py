"""Language models in half, in 4 bits and optimised, as whole processes, against ONNX Runtime."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import onnx

from benchmarks.report import Listing, Table
from benchmarks.streams import client
from benchmarks.streams.suite import Stream, Timing, time_streams
from benchmarks.streams.suite import declare as declare
from foveal.backends.cpu.peaks import measure_peaks
from foveal.backends.cpu.target import host_target

_DECODER = "smollm2_int4/model.onnx"
_ROUNDED = 0.1
"""The decoder's file asks for activations of 8 bits, whose rounding adds up over 30 layers."""

STREAMS = (
    Stream("MiniLM, float16", "minilm_fp16.onnx", client.sentences, tolerance=0.01),
    Stream("MiniLM, 4 bits", "minilm_q4.onnx", client.sentences),
    Stream("MiniLM, optimised", "minilm_optimised.onnx", client.sentences),
    Stream("SmolLM2 in 4 bits, growing cache", _DECODER, client.masked_tokens, _ROUNDED),
    Stream(
        "SmolLM2 in 4 bits, bound cache",
        _DECODER,
        client.masked_tokens,
        _ROUNDED,
        client.with_bound_cache,
    ),
)


def run(arguments: argparse.Namespace) -> dict[str, Table]:
    timings = time_streams(STREAMS, arguments)
    tables: dict[str, Table] = {"Language models": [timing.row for timing in timings]}
    if decoding := [timing for timing in timings if timing.stream.file == _DECODER]:
        tables["Decoding"] = _rates(decoding, _weight_bytes(arguments.exports / _DECODER))
    return tables


def _rates(timings: Sequence[Timing], nbytes: int) -> Listing:
    cells = [["Engine", "Case", "Threads", "Tokens a second", "Bandwidth", "Share of it"]]
    for _, row, call_seconds in timings:
        bandwidth = measure_peaks(host_target(), row.threads or 1).bandwidth
        for name, seconds in call_seconds.items():
            share = nbytes / seconds / bandwidth
            figures = f"{1 / seconds:.0f}", f"{bandwidth / 1e9:.0f} GB/s", f"{share:.0%}"
            cells.append([name, row.case, str(row.threads), *figures])
    note = (
        f"A token takes the median time of a call, and reads {nbytes / 1e6:.0f} MB of weights. "
        "The bandwidth is main memory's on as many threads: that of a read, or if it is more, "
        "the bytes that a copy reads and writes."
    )
    return Listing(cells, note)


def _weight_bytes(path: Path) -> int:
    """The size of what a model's products read: their weights, and the scales of those."""
    graph = onnx.load(path).graph
    read = {name for node in graph.node if "MatMul" in node.op_type for name in node.input}
    return sum(len(tensor.raw_data) for tensor in graph.initializer if tensor.name in read)
