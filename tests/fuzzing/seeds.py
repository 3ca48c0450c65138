"""Sound models to damage: ONNX's own node cases, and the cases of the importers' tests."""

import functools

import numpy as np
import onnx
from formats import (
    test_box_suppression,
    test_onnx_control,
    test_onnx_extensions,
    test_onnx_operators,
    test_onnx_quantized,
    test_spatial_converters,
    test_tflite_control,
    test_tflite_indexing,
    test_tflite_operators,
    test_tflite_recurrent,
    test_tflite_tensors,
)
from formats.onnx_builder import Builder
from formats.onnx_models import node_model
from formats.tflite_models import operator_sketch

from benchmarks.conformance import is_plain_numeric, node_cases
from benchmarks.long_models import SHAPES, long_model

MOST_NODES, MOST_BYTES = 24, 20_000


@functools.cache
def onnx_seeds():
    models = []
    for case in filter(is_plain_numeric, node_cases()):
        models += [case.model, _with_constants(case)]
    for operator, x, constants, attributes in _rows(test_onnx_operators.CASES):
        models.append(node_model(operator, x, *constants, **attributes))
    rows = [row[:3] for row in _rows(test_onnx_quantized.CASES)]
    rows += [(f"com.microsoft.{name}", *row) for name, row in test_onnx_extensions.CASES.items()]
    for operator, (x, *constants), attributes in rows:
        graph = Builder()
        made = graph(operator, graph.input(x), *constants, **attributes)
        outputs = dict.fromkeys([made] if isinstance(made, str) else made, x)
        models.append(onnx.ModelProto.FromString(graph.model(outputs)))
    models += [onnx.ModelProto.FromString(long_model(shape, 6)) for shape in SHAPES]
    controlled = test_onnx_control.parsed(test_onnx_control.BRANCHES), test_onnx_control.FUNCTIONS
    models += map(onnx.ModelProto.FromString, controlled)
    small = [m for m in models if len(m.graph.node) <= MOST_NODES and m.ByteSize() <= MOST_BYTES]
    by_operators = {}
    for model in small:
        operators = frozenset(node.op_type for node in model.graph.node)
        by_operators.setdefault(operators, []).append(model.SerializeToString())
    return list(by_operators.values())


def _with_constants(case):
    """Every input but the first is stored in the file, where a mutation can reach its values."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for declared, given in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[1:]:
        array = onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else given
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(array), declared.name))
    del model.graph.input[1:]
    return model


@functools.cache
def tflite_seeds():
    rows = _rows(test_tflite_operators.CASES)
    rows += [(n, xs[0], xs[1:], *rest) for n, xs, *rest in test_spatial_converters.TFLITE]
    rows += [(n, xs[0], xs[1:], *rest) for n, xs, _, *rest in _rows(test_tflite_indexing.CASES)]
    image = test_tflite_operators.IMAGE
    rows += [(f"RESIZE_{n}", image, [[3, 9]], None, None) for n in ("BILINEAR", "NEAREST_NEIGHBOR")]
    by_operator = {}
    for name, x, constants, table, results in rows:
        x = np.int32(x) if isinstance(x, int | list) else x
        sketch = operator_sketch(name, x, *constants, table=table, results=results)
        by_operator.setdefault(name, []).append(sketch.content())
    features = test_tflite_recurrent.FEATURES
    return [
        *by_operator.values(),
        [test_tflite_control.branching().content()],
        [test_tflite_control.counting_to(limit).content() for limit in (3, 40, "the sum")],
        [test_tflite_tensors.sparse_sum(block)[0].content() for block in ((1, 1), (3, 2))],
        [test_tflite_recurrent.lstm(kind, f)[0] for kind in ("float", "int8") for f in features],
        [test_spatial_converters.pooling_of_volumes("MaxPool3D").content()],
        [test_spatial_converters.unpooling().content()],
        [test_spatial_converters.transpose_conv(0, 8, 18, each)[0].content() for each in (0, 1)],
        [test_tflite_recurrent.basic_lstm(kind, True)[0] for kind in ("float", "uint8")],
        [test_tflite_recurrent.lstm("float", features[0], "LSTM")[0]],
        [_detector(form) for form in test_box_suppression.FORMS.values()],
    ]


def _detector(form):
    boxes = test_box_suppression
    offsets, scores = (boxes.uniform(1, boxes.BOXES, n) for n in (4, boxes.CLASSES + 1))
    return boxes.detector(offsets, scores, boxes.SETTINGS | form)


def _rows(cases):
    return [tuple(getattr(case, "values", case)) for case in cases]
