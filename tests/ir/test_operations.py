import itertools

import numpy as np
import pytest

from foveal.core.dtypes import BOOL, FLOAT32, INDEX, INT8, INT32, UINT8
from foveal.ir import intrinsics
from foveal.ir.arithmetic import const, op
from foveal.ir.borders import BORDERS
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Op, Var
from foveal.ir.operations import ANY, OPERATIONS, Operation, declare
from foveal.ir.tensor import const_tensor, stage
from foveal.ir.traverse import substitute

BINARY_ON_INTEGERS = [
    row
    for row in OPERATIONS.values()
    if row.numpy and any(row.accepts([INT8, INT8], result) for result in (INT8, BOOL))
]


@pytest.fixture
def scratch_rows():
    """Takes out of the table what a test adds to it."""
    yield
    for name in [name for name in OPERATIONS if name.startswith("scratch")]:
        del OPERATIONS[name]


def test_an_unknown_operation_is_refused_when_its_node_is_made():
    x = Var("x", FLOAT32)
    with pytest.raises(ValueError, match="no operation 'cube'"):
        op("cube", x)
    with pytest.raises(ValueError, match="no operation 'cube'"):
        Op("cube", (x,), FLOAT32)


def test_a_name_cannot_be_taken_for_another_operation():
    with pytest.raises(ValueError, match=r"already has an operation add\(T, T\) -> T"):
        declare(Operation("add", (ANY,), ANY))


@pytest.mark.parametrize(
    ("name", "operands", "result", "is_accepted"),
    [
        ("add", [INT32, INT32], INT32, True),
        ("add", [INT32, INDEX], INT32, False),
        ("add", [INT32, INT32], INT8, False),
        ("add", [INT32], INT32, False),
        ("lt", [FLOAT32, FLOAT32], BOOL, True),
        ("sqrt", [INT32], INT32, False),
        ("select", [UINT8, INT32, INT32], INT32, False),
        ("bitcast", [FLOAT32], INT32, True),
        ("bitcast", [FLOAT32], INT8, False),
    ],
)
def test_type_rules(name, operands, result, is_accepted):
    assert OPERATIONS[name].accepts(operands, result) == is_accepted


def test_one_row_gives_folding_ranges_and_a_value(scratch_rows):
    distance = declare(
        Operation(
            "scratch_distance",
            (INT32, INT32),
            INT32,
            lambda a, b: abs(a - b),
            lambda a, b: (0, max(a[1] - b[0], b[1] - a[0])),
            is_commutative=True,
        )
    )
    x, values = Var("x", INT32, (-5, 9)), const_tensor(np.int32([-3, 0, 4]))
    assert op(distance, 0, x) is op(distance, x, 0) is not x
    assert op(distance, x, 2).bounds == (0, 7)
    assert substitute(op(distance, x, 2), {x: const(-1, INT32)}) is const(3, INT32)
    assert evaluate(stage((3,), lambda i: op(distance, values[i], 1))).tolist() == [4, 1, 3]


@pytest.mark.parametrize("row", BINARY_ON_INTEGERS, ids=lambda row: row.name)
def test_ranges_and_commutativity_agree_with_numpy(row):
    spans = [(-128, 127), (-9, -2), (-3, 5), (0, 6), (3, 3), (1, 100)]
    for left, right in itertools.product(spans, spans):
        a, b = np.int8(np.meshgrid(*(np.arange(low, high + 1) for low, high in (left, right))))
        defined = (b != 0) & (b != -1) if row.name in ("div", "rem") else np.full(b.shape, True)
        defined &= (b >= 0) & (b < 8) if row.name in ("shl", "shr") else True
        a, b = a[defined], b[defined]
        node = Op(row.name, (Var("a", INT8, left), Var("b", INT8, right)), _result_of(row))
        values = row.numpy(a, b)
        assert np.all((node.bounds[0] <= values) & (values <= node.bounds[1])), (left, right)
        assert not row.is_commutative or np.array_equal(values, row.numpy(b, a))


def _result_of(row):
    return BOOL if row.result is BOOL else INT8


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("extent", [1, 2, 5])
def test_the_expansion_of_a_border_pads_as_numpy_does(border, extent):
    modes = {"replicate": "edge", "reflect101": "reflect", "reflect": "symmetric", "wrap": "wrap"}
    expected = np.pad(np.arange(extent), 12, modes[border])
    length = const(extent, INDEX)
    padded = stage(expected.shape, lambda i: intrinsics.expand(Op(border, (i - 12, length), INDEX)))
    np.testing.assert_array_equal(evaluate(padded), expected)
