"""The transformer operators of `com.microsoft`, against ONNX Runtime."""

import numpy as np
import pytest
from formats.onnx_builder import Builder
from formats.test_open_sequences import assert_first_call_serves_all, opened
from onnx import TensorProto
from operator_checks import assert_close, on_backends, sample

import foveal as fv

i32 = np.int32
X, MEMORY = sample((2, 5, 32)), sample((2, 7, 32))
WEIGHTS, BIAS = sample((32, 96)) / 6, sample((96,))
PADDING = i32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
IDS = i32([[3, 0, 8, 1, 1], [2, 7, 7, 4, 0]])
WORDS, PLACES, SEGMENTS = sample((9, 8)), sample((40, 8)), sample((2, 8))
NORM = sample((8,)), sample((8,), seed=1)


def pair(*shape):
    return sample(shape, seed=1), sample(shape, seed=2)


def angles(pairs):
    turns = sample((64, pairs))
    return np.cos(turns), np.sin(turns)


def case(operator, *operands, **attributes):
    return f"com.microsoft.{operator}", operands, attributes


def projected(*operands, **attributes):
    return case("Attention", X, WEIGHTS, BIAS, *operands, num_heads=4, **attributes)


def multi_head(*operands, **attributes):
    return case("MultiHeadAttention", X, *operands, num_heads=4, **attributes)


def grouped(length, held, last, total, *more, is_packed=False, **attributes):
    """Four heads of 16 elements, which share two."""
    batch = len(last)
    new = [sample((batch, length, 64)), *pair(batch, length, 32)]
    new = [np.concatenate(new, -1), None, None] if is_packed else new
    past = [None, None] if held is None else pair(batch, 2, held, 16)
    operands = *new, *past, i32(last), i32(total), *more
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return case("GroupQueryAttention", *operands, outputs=3, **heads, **attributes)


def embedded(*operands, **attributes):
    return case("EmbedLayerNormalization", *operands, **attributes)


CASES = {
    "attention": projected(),
    "attention, lengths": projected(i32([3, 5]), scale=0.2),
    "attention, ends and starts": projected(i32([4, 5, 1, 2])),
    "attention, padding and bias": projected(
        PADDING, None, sample((1, 4, 5, 5)), mask_filter_value=-2.0
    ),
    "attention, mask for each query": projected(i32(sample((2, 5, 5)) > -1)),
    "attention, cache": projected(None, sample((2, 2, 4, 3, 8)), unidirectional=1, outputs=2),
    "attention, widths": projected(qkv_hidden_sizes=[24, 24, 48]),
    "multi-head, cross": multi_head(MEMORY, sample((2, 7, 16)), sample((80,)), i32([7, 2])),
    "multi-head, split keys": multi_head(*pair(2, 4, 7, 8), BIAS),
    "multi-head, padding and bias": multi_head(X, -X, None, PADDING, sample((2, 1, 5, 5))),
    "multi-head, cache": multi_head(
        X, -X, BIAS, None, None, *pair(2, 4, 3, 8), unidirectional=1, outputs=3
    ),
    "grouped, prompt": grouped(5, None, [4, 4], 5, softcap=0.0),
    "grouped, padded prompt": grouped(5, 0, [2, 4], 5),
    "grouped, ragged step": grouped(1, 6, [6, 3], 7, *angles(8), do_rotary=1, scale=0.1),
    "grouped, spare room": grouped(1, 12, [6, 3], 7),
    "grouped, window": grouped(3, 6, [8], 9, local_window_size=4),
    "grouped, window beyond a prompt": grouped(5, 0, [1, 4], 5, local_window_size=2),
    "grouped, packed": grouped(
        3, 2, [4], 5, *angles(8), is_packed=True, do_rotary=1, rotary_interleaved=1
    ),
    "rotary": case("RotaryEmbedding", X, IDS.astype("i8"), *angles(4)),
    "rotary, offset": case("RotaryEmbedding", sample((2, 3, 5, 8)), np.int64([6]), *angles(4)),
    "rotary, part of each head": case(
        "RotaryEmbedding",
        *(X, IDS.astype("i8"), *angles(3)),
        interleaved=1,
        num_heads=2,
        rotary_embedding_dim=6,
    ),
    "embedding": embedded(IDS, PADDING, WORDS, PLACES, SEGMENTS, *NORM, PADDING, outputs=3),
    "embedding, positions": embedded(
        IDS, None, WORDS, PLACES, None, *NORM, None, IDS[:1], epsilon=0.1, outputs=2
    ),
}


def written(operator, operands, attributes):
    """A graph of one node whose operands are all inputs, and the names of its outputs."""
    graph = Builder()
    names = [None if each is None else graph.input(each) for each in operands]
    return graph, np.atleast_1d(graph(operator, *names, **attributes)).tolist()


@on_backends(CASES, opencl=["attention, lengths", "grouped, ragged step", "embedding"])
def test_operator(backend, case):
    graph, outputs = written(*case)
    for result, wanted in graph.results(*outputs):
        assert_close(result, wanted)


def run(case):
    graph, outputs = written(*case)
    return fv.load(graph.model(dict.fromkeys(outputs, X)), backends="reference")(*graph.inputs)


REFUSED = {
    "do_rotary=1": projected(do_rotary=1),
    "past_present_share_buffer=1": projected(past_present_share_buffer=1),
    "a mask of shape": projected(np.ones((2, 1, 5, 5), i32)),
    "a packed query or key": multi_head(sample((2, 5, 4, 2, 8))),
    "different lengths": multi_head(MEMORY, MEMORY, unidirectional=1),
    "output_count=4": multi_head(X, X, outputs=4),
    "softcap=30": grouped(1, 2, [2], 3, softcap=30.0),
    "input 9": grouped(1, 2, [2], 3, *angles(8), np.int64([[2]])),
    "is_packed_batching=1": case("RotaryEmbedding", X, IDS, *angles(4), is_packed_batching=1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_implemented_is_refused(message):
    with pytest.raises(fv.UnsupportedError, match=message):
        run(REFUSED[message])


STRAY = {
    "a negative id": embedded(-IDS, None, WORDS, PLACES, None, *NORM),
    "a position without angles": case("RotaryEmbedding", X, np.int64([60]), *angles(4)),
    "a token beyond the cache": grouped(1, 2, [3], 4),
}


@pytest.mark.parametrize("name", STRAY)
def test_an_index_out_of_range_is_an_error(name):
    with pytest.raises(fv.InputError, match="out of range"):
        run(STRAY[name])


def test_an_encoder_is_traced_once(traces):
    def encoder(g, ids, mask):
        tables = sample((9, 32)), sample((40, 32)), None, *pair(32)
        x, lengths = g("com.microsoft.EmbedLayerNormalization", ids, None, *tables, mask, outputs=2)
        x = g("com.microsoft.Attention", x, WEIGHTS, BIAS, lengths, num_heads=4)
        return g("com.microsoft.MultiHeadAttention", x, x, x, None, mask, num_heads=2)

    def call(batch, length):
        ends = np.maximum(length - np.arange(batch), 1)[:, None]
        return [sample((batch, length), "int32") % 9, i32(np.arange(length) < ends)]

    calls = [call(*each) for each in [(2, 7), (1, 1), (3, 3), (1, 40), (4, 17)]]
    assert assert_first_call_serves_all(opened(encoder, calls[0]), calls, traces) == 1


def test_a_decoder_is_traced_once(traces):
    def decoder(g, q, k, v, past_key, past_value, mask, positions):
        """The lengths come from the mask, as in the model builder's files."""
        last = g("Sub", g("ReduceSum", mask, [1]), [1])
        total = g("Gather", g("Shape", mask), 1)
        lengths = [g("Cast", each, to=TensorProto.INT32) for each in (last, total)]
        q = g("com.microsoft.RotaryEmbedding", q, positions, *angles(8))
        operands = q, k, v, past_key, past_value, *lengths, *angles(8)
        how = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
        return g("com.microsoft.GroupQueryAttention", *operands, outputs=3, **how)

    def call(batch, new, held):
        places = np.tile(np.arange(held, held + new), (batch, 1))
        tokens = sample((batch, new, 64)), *pair(batch, new, 32)
        return [*tokens, *pair(batch, 2, held, 16), np.ones((batch, held + new), "i8"), places]

    calls = [call(*each) for each in [(1, 5, 0), (1, 1, 5), (2, 1, 6), (1, 3, 30), (3, 4, 0)]]
    axes = dict.fromkeys(range(7), (0, 1)) | dict.fromkeys([3, 4], (0, 2))
    content = opened(decoder, calls[1], axes=axes)
    assert assert_first_call_serves_all(content, calls, traces) == 1
