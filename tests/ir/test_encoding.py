"""Tensors keep their meaning through JSON, and equal encodings mean equal structures."""

import json

import numpy as np
import pytest

from foveal.core.dtypes import FLOAT32, INT32
from foveal.ir.arithmetic import cast, const, select
from foveal.ir.encoding import Encoding
from foveal.ir.evaluate import evaluate
from foveal.ir.tensor import Tensor, const_tensor, reduce, stage, while_loop

X = np.arange(-12, 12, dtype=np.float32).reshape(4, 6)


def halvings(value):
    start = [const(True, (value > 1).dtype), value, const(0, INT32)]
    return while_loop(start, lambda _, left, count: [left > 2, left / 2, count + 1])[2]


def derived_from(x, taps=(1, -2, 3), missing=-0.0):
    weights = const_tensor(np.array(taps, np.float32))
    sums = stage((4, 4), lambda y, u: reduce("add", [3], lambda k: x[y, u + k] * weights[k]))

    def element(n):
        value = sums[n // 4, 3 - n % 4]
        return select(value > 0, cast(halvings(value), FLOAT32), missing)

    return stage((16,), element)


def through_json(plain):
    return json.loads(json.dumps(plain))


@pytest.mark.parametrize("missing", [-0.0, np.inf, np.nan])
def test_what_one_encodes_another_decodes_over_its_own_tensors(missing):
    writer, reader = Encoding(), Encoding()
    theirs, ours = Tensor(X.shape, FLOAT32), Tensor(X.shape, FLOAT32)
    assert writer.encode((theirs,)) == reader.encode((ours,))
    original = derived_from(theirs, missing=missing)
    copy, number = reader.decode(through_json(writer.encode((original, 7))))
    assert number == 7
    assert evaluate(copy, {ours: X}).tobytes() == evaluate(original, {theirs: X}).tobytes()


def test_every_difference_shows():
    def encoded(shape=X.shape, **changes):
        return json.dumps(Encoding().encode((derived_from(Tensor(shape, FLOAT32), **changes),)))

    variants = [encoded(), encoded((4, 7)), encoded(taps=(1, -2, 4)), encoded(missing=0.0)]
    assert encoded() == variants[0]
    assert len(set(variants)) == len(variants)
