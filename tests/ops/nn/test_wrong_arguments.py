"""Whatever is wrong with a call, the error is an `InputError` that says what."""

import contextlib
import inspect
import re

import numpy as np
import pytest

import foveal as fv
from foveal import nn

pytestmark = pytest.mark.parametrize("backend", ["reference"], indirect=True)

IMAGE, FILTERS = np.ones((1, 5, 5, 4), "f4"), np.ones((6, 3, 3, 4), "f4")
MATRIX, VECTOR = np.ones((4, 4), "f4"), np.ones(4, "f4")
CODES = fv.Quantized(np.ones((4, 4), "int8"), 0.5)
PER_COLUMN = fv.Quantized(CODES.codes, [1, 2, 3, 4], axis=1)

MISTAKES = {
    "conv2d: x must be batch x height x width x channels": lambda: nn.conv2d(IMAGE[0], FILTERS),
    "conv2d: weights must be outputs x height": lambda: nn.conv2d(IMAGE, MATRIX),
    "do not fit 4 channels": lambda: nn.conv2d(IMAGE, FILTERS, groups=2),
    "bias must have shape (6,), not (4,)": lambda: nn.conv2d(IMAGE, FILTERS, VECTOR),
    "stride must be at least 1": lambda: nn.conv2d(IMAGE, FILTERS, stride=0),
    "stride must be a whole number": lambda: nn.conv2d(IMAGE, FILTERS, stride=1.5),
    "padding must be one of 'valid'": lambda: nn.conv2d(IMAGE, FILTERS, padding="full"),
    "padding must give rows and columns": lambda: nn.conv2d(IMAGE, FILTERS, padding=(1, 1, 1, 1)),
    "window does not fit": lambda: nn.conv2d(IMAGE, FILTERS, dilation=3),
    "unexpected keyword argument 'strides'": lambda: nn.conv2d(IMAGE, FILTERS, strides=2),
    "missing a required argument: 'weights'": lambda: nn.conv2d(IMAGE),
    "scale and zero_point need quantized inputs": lambda: nn.conv2d(IMAGE, FILTERS, scale=1),
    "ceil_mode must be one of True, False": lambda: nn.max_pool(IMAGE, 2, ceil_mode="no"),
    "does not end in 4 inputs": lambda: nn.dense(VECTOR[:3], MATRIX),
    "a quantized x needs quantized weights": lambda: nn.dense(CODES, MATRIX),
    "scales must run along axis 0, not 1": lambda: nn.dense(CODES, PER_COLUMN),
    "the bias of a quantized x must be int32": lambda: nn.dense(CODES, CODES, VECTOR),
    "the scale of x times the weights'": lambda: nn.dense(
        CODES, CODES, fv.Quantized(np.ones(4, "int32"), 0.5)
    ),
    "do not multiply": lambda: nn.matmul(MATRIX, VECTOR[:3]),
    "add: shapes (4, 4) and (3,) do not broadcast": lambda: nn.add(MATRIX, VECTOR[:3]),
    "need scale= and zero_point=": lambda: nn.add(CODES, CODES),
    "the result takes a single scale": lambda: nn.add(CODES, CODES, scale=1, zero_point=[1, 2]),
    "zero_point is outside the range of int8": lambda: nn.relu(CODES, scale=1, zero_point=200),
    "relu: x must hold real numbers or booleans, not 'text'": lambda: nn.relu("text"),
    "not complex64": lambda: nn.relu(np.ones(3, "complex64")),
    "must not be NaN": lambda: nn.clip(VECTOR, np.nan),
    "axis 2 is out of range": lambda: nn.softmax(MATRIX, 2),
    "names an axis twice": lambda: nn.sum(MATRIX, (0, -2)),
    "x has no elements": lambda: nn.max(VECTOR[:0]),
    "dequantize it first": lambda: nn.prod(CODES),
    "does not hold the 16 elements": lambda: nn.reshape(MATRIX, (3, -1)),
    "one scale for the whole tensor": lambda: nn.reshape(PER_COLUMN, -1),
    "value 0.5 does not fit in int8": lambda: nn.pad(CODES.codes, (1, 1), 0.5),
    "tensors must be a list of arrays": lambda: nn.concatenate(MATRIX),
    "share one type and quantization": lambda: nn.concatenate([MATRIX, CODES]),
    "x must be quantized": lambda: nn.dequantize(MATRIX),
    "codes must have 8 or 16 bits, not uint32": lambda: nn.quantize(CODES, 0.5, 0, "uint32"),
    "scale must be positive and finite": lambda: nn.quantize(MATRIX, 1e300),
    "low must be known when tracing": lambda: fv.jit(lambda x: nn.clip(x, x))(VECTOR),
    "codes must be integers": lambda: fv.Quantized(MATRIX, 1),
    "3 scales do not match axis 0": lambda: fv.Quantized(CODES.codes, [1, 2, 3]),
    "zero_point must be a whole number": lambda: fv.Quantized(CODES.codes, 1, 0.5),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_the_message_says_what_is_wrong(backend, message):
    with pytest.raises(fv.InputError, match=re.escape(message)):
        MISTAKES[message]()


JUNK = [
    *(None, "text", b"", object(), {}, {"a": 1}, {1}, int, 1j, ..., slice(1)),
    *(True, -1, 0, 7, 10**400, 0.5, 1e300, np.nan, -np.inf),
    *((), [None], [1, 2], [[1], [2, 3]], [[1, 2], [3, 4]], ["x", "y"], range(2)),
    *(np.array(1), np.array([1, 2]), np.array([]), np.array(["a"]), np.array([None])),
    *(np.ones((4, 4), "bool"), np.ones((1, 0, 0, 4), "f4"), np.ones(4, "uint64"), MATRIX),
    *(CODES, PER_COLUMN, fv.Quantized(CODES.codes.astype("int32"), 1)),
]

OPERATORS = [name for name, member in vars(nn).items() if isinstance(member, type(nn.relu))]


def valid_arguments(name, quantized):
    """Arguments that the operator accepts, with codes for floats if `quantized`."""
    shapes = {"conv2d": FILTERS.shape, "depthwise_conv2d": (3, 3, 4), "dense": MATRIX.shape}

    shapes.update(dict.fromkeys(["conv", "conv_transpose", "conv2d_transpose"], FILTERS.shape))
    shapes.update(locally_connected=(*IMAGE.shape[1:3], 2, 1, 1, IMAGE.shape[3]))

    def tensor(shape):
        return fv.Quantized(np.ones(shape, "int8"), 1) if quantized else np.ones(shape, "f4")

    x = tensor(IMAGE.shape)
    known = dict.fromkeys(["mean", "variance", "gamma", "beta"], VECTOR)
    known.update(x=x, a=x, b=tensor((4,)), condition=x, tensors=[x, x], scale=1)
    known.update(weights=tensor(shapes.get(name, ())), size=2, shape=-1, widths=[1] * 4)
    known.update(block=2, n=2, equation="ij,jk", operands=[MATRIX, MATRIX], grid=IMAGE[..., :2])
    known.update(rois=np.ones((1, 5), "f4"), boxes=MATRIX, images=[0] * 4)
    known.update(y=x, indices=np.zeros(IMAGE.shape, "int32"), updates=x, repeats=(1, 2, 1, 1), k=2)
    known.update(offsets=IMAGE[:, 0], anchors=IMAGE[0, 0], scales=[1] * 4, overlap=0.5, limit=3)
    known.update(
        {
            "attention": {"q": x, "k": x, "v": x},
            "batch_to_space": {"x": tensor((4, 2, 2, 1))},
            "col2im": {"x": tensor((1, 4, 3))},
            "gemm": {"b": MATRIX},
            "broadcast_to": {"shape": IMAGE.shape},
            "scatter_nd": {"updates": tensor(IMAGE.shape[:3])},
            "select_boxes": {"boxes": MATRIX[None], "scores": tensor((1, 4, 2))},
            "suppress_boxes": {"boxes": MATRIX[None], "scores": MATRIX[None]},
            "pack_columns": {"x": tensor(MATRIX.shape)},
            "pack_rows": {"x": tensor(MATRIX.shape)},
            "space_to_batch": {"block": 5},
            "space_to_depth": {"block": 5},
        }.get(name, {})
    )
    needed = [
        parameter.name
        for parameter in inspect.signature(getattr(nn, name)).parameters.values()
        if parameter.default is parameter.empty or (quantized and parameter.name == "scale")
    ]
    missing = [each for each in needed if each not in known]
    assert not missing, f"add a valid value for {missing} of nn.{name} to `valid_arguments`"
    return {each: known[each] for each in needed}


def escapes(function, arguments):
    """The other errors, warnings included, that junk in place of any one argument gives."""
    found = []
    for name in inspect.signature(function).parameters:
        for junk in JUNK:
            try:
                with contextlib.suppress(fv.InputError, fv.UnsupportedError):
                    function(**{**arguments, name: junk})
            except Exception as error:
                found.append(f"{name}={junk!r:.40}: {error!r:.100}")
    return found


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("quantized", [False, True], ids=["float", "quantized"])
def test_no_other_error_escapes_an_operator(backend, name, quantized):
    assert escapes(getattr(nn, name), valid_arguments(name, quantized)) == []


@pytest.mark.filterwarnings("error")
def test_no_other_error_escapes_quantized(backend):
    assert escapes(fv.Quantized, {"codes": CODES.codes, "scale": [1, 2, 3, 4]}) == []
