"""A type rule gives what tracing its operator's stages would give, without tracing them."""

import random

import pytest

from foveal.core.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8
from foveal.core.errors import InputError
from foveal.core.quantization import Quantization
from foveal.core.types import TensorType
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import is_computed, upstream
from foveal.ops.definition import Operator
from foveal.ops.nn import conversion, movement
from foveal.ops.nn.type_rules import TYPE_RULES


def random_quantization(rng, shape):
    axis = rng.randrange(len(shape)) if shape else 0
    count = rng.choice([1, *shape[axis : axis + 1]]) or 1
    return Quantization.of([rng.random() + 0.1 for _ in range(count)], rng.randrange(100), axis)


def random_arguments(operator, rng):
    shape = tuple(rng.randrange(4) for _ in range(rng.randrange(4)))
    dtype = rng.choice([FLOAT16, FLOAT32, INT8, UINT8, INT32])
    x = Tensor(shape, dtype, random_quantization(rng, shape) if dtype.is_integer else None)
    other = random_quantization(rng, shape)
    steps = other.scales, other.zero_points, rng.choice([INT8, UINT8, FLOAT32])
    attributes = {
        conversion.dequantize: {},
        conversion.quantize: dict(
            zip(("scale", "zero_point", "dtype"), steps, strict=True), axis=rng.randrange(-1, 2)
        ),
        conversion.reinterpret: {"quantization": rng.choice([other, None])},
        movement.transpose: {"axes": rng.choice([None, rng.sample(range(x.rank), x.rank), [0]])},
    }
    return {"x": x, **attributes[operator]}


@pytest.mark.parametrize("operator", TYPE_RULES, ids=str)
def test_a_rule_agrees_with_its_definition(operator):
    rng, refusals = random.Random(0), 0
    for _ in range(200):
        arguments = random_arguments(operator, rng)
        try:
            (traced,) = operator.define(arguments)
        except InputError:
            refusals += 1
            with pytest.raises(InputError):
                TYPE_RULES[operator](**arguments)
        else:
            like = TYPE_RULES[operator](**arguments)
            assert (like.shape, like.dtype) == (traced.shape, traced.dtype)
            assert like.quantization == traced.quantization
            # The limits on sizes are checked for the result alone.
            assert list(filter(is_computed, upstream(traced))) == [traced]
    assert 0 < refusals < 150


def test_stages_are_traced_when_they_are_first_needed(monkeypatch):
    traced, define = [], Operator.define
    monkeypatch.setattr(Operator, "define", lambda o, a: traced.append(o) or define(o, a))
    codes = apply(conversion.quantize, Value(TensorType((3, 77), FLOAT32)), 0.7654)
    real = apply(movement.transpose, apply(conversion.dequantize, codes))
    assert (real.shape, traced) == ((77, 3), [])
    assert codes.producer.results is codes.producer.results
    assert traced == [conversion.quantize]
