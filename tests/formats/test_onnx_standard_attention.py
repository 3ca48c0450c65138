"""ONNX's own Attention and RotaryEmbedding, against its reference evaluator, on open axes."""

import numpy as np
import onnx
import pytest
from formats.onnx_builder import Builder, traced_graph
from onnx.reference import ReferenceEvaluator

import foveal as fv

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def written(operator, operands, opset=25, outputs=1, **attributes):
    """A model in which every extent of 3 or 5 is open."""
    add = Builder(opset)
    names = [None if x is None else add.input(x) for x in operands]
    results = np.ravel(add(operator, *names, outputs=outputs, **attributes)).tolist()
    model = onnx.ModelProto.FromString(add.model(dict.fromkeys(results)))
    for extent in (e for each in model.graph.input for e in each.type.tensor_type.shape.dim):
        if extent.dim_value in (3, 5):
            extent.dim_param = f"n{extent.dim_value}"
    return model.SerializeToString(), add.inputs


def assert_agrees(content, inputs):
    feed = {f"x{number}": x for number, x in enumerate(inputs)}
    expected = ReferenceEvaluator(content).run(None, feed)
    for result, wanted in zip(fv.load(content).run(feed).values(), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5, strict=True)


Q, K, V = normal(2, 4, 3, 8), normal(2, 2, 3, 8), normal(2, 2, 3, 6)
PAST = normal(2, 2, 5, 8), normal(2, 2, 5, 6)
SEEN = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 0]], bool)
CASES = {
    "a causal step": ([Q, K, V, None, *PAST], {"is_causal": 1, "outputs": 3}),
    "more keys than causal queries": ([Q, *PAST], {"is_causal": 1}),
    "a short mask": ([Q, *PAST, normal(3, 4)], {"scale": 0.5}),
    "a padded cache": ([Q, *PAST, None, None, None, np.int64([2, 5])], {"is_causal": 1}),
    "a window": ([Q, K, V, SEEN], {"left_window_size": 1, "right_window_size": 0}),
    "capped weights": ([Q, K, V, SEEN], {"softcap": 2.0, "qk_matmul_output_mode": 3, "outputs": 4}),
    "a wide softmax": ([Q, K, V], {"softmax_precision": 11, "is_causal": 1}),
    "joined heads": (
        [normal(2, 3, 32), normal(2, 5, 16), normal(2, 5, 12)],
        {"q_num_heads": 4, "kv_num_heads": 2, "opset": 23},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_attention(backend, name):
    operands, attributes = CASES[name]
    assert_agrees(*written("Attention", operands, **attributes))


def test_a_causal_step_needs_no_mask_and_repeats_no_head():
    operands, attributes = CASES["a causal step"]
    content, inputs = written("Attention", operands, **attributes)
    names = {node.operator.name for node in traced_graph(content, *inputs).nodes}
    assert names == {"concatenate", "attention"}


def test_in_opset_23_a_mask_for_one_key_serves_all():
    column = SEEN[:, :1]
    results = [
        fv.load(content, backends="reference")(*inputs)
        for mask in (column, column.repeat(3, 1))
        for content, inputs in [written("Attention", [Q, K, V, mask], opset=23)]
    ]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(backend, interleaved):
    by_position = [Q, normal(9, 4), normal(9, 4), RANDOM.integers(0, 9, (2, 3))]
    assert_agrees(*written("RotaryEmbedding", by_position, interleaved=interleaved))
    by_token = [normal(2, 3, 32), normal(2, 3, 2), normal(2, 3, 2)]
    attributes = {"interleaved": interleaved, "num_heads": 4, "rotary_embedding_dim": 4}
    assert_agrees(*written("RotaryEmbedding", by_token, **attributes))
