"""A parameter's role comes from the type in its annotation, however that is spelled."""

import importlib
import pkgutil
from collections.abc import Sequence

import numpy as np
import pytest

import foveal as fv
from foveal.graph.build import apply
from foveal.graph.graph import constant
from foveal.ir.arithmetic import select
from foveal.ir.tensor import Tensor
from foveal.ops.definition import Operator, operator, pointwise_operator
from foveal.ops.indexing import pointwise
from foveal.ops.roles import Condition, Extent, Image, Role, Scalar, parameters_of
from foveal.ops.roles import Image as Picture
from foveal.runtime.api.direct import Direct


class Rows:
    """It only shares its name with a role."""


@pytest.mark.parametrize(
    ("annotation", "role", "is_sequence"),
    [
        (Image, Role.IMAGE, False),
        ("Picture | None", Role.IMAGE, False),
        (Sequence[Picture], Role.IMAGE, True),
        ("Sequence[Tensor]", Role.TENSOR, True),
        (Tensor | float, Role.TENSOR, False),
        (Scalar | None, Role.SCALAR, False),
        (Extent, Role.EXTENT, False),
        ("Rows", Role.ATTRIBUTE, False),
        (Sequence[int], Role.ATTRIBUTE, False),
    ],
)
def test_an_annotation_gives_a_role(annotation, role, is_sequence):
    def definition(x: annotation): ...

    assert parameters_of(definition) == {"x": (role, is_sequence)}


def test_annotations_are_not_read_until_the_operator_is_used():
    @operator
    def definition(x: "Undefined"): ...  # noqa: F821

    wrapped = Direct(definition)
    with pytest.raises(NameError, match="Undefined"):
        wrapped(np.zeros(1))


def test_the_annotations_of_every_operator_can_be_read():
    names = [each.name for each in pkgutil.walk_packages(fv.ops.__path__, "foveal.ops.")]
    modules = [*map(importlib.import_module, names), fv.cv, fv.nn]
    members = [member for module in modules for member in vars(module).values()]
    functions = [each.definition for each in members if isinstance(each, Operator)]
    functions += [each.__wrapped__ for each in members if isinstance(each, Direct)]
    assert len(functions) > 300
    assert all(map(parameters_of, functions))


def test_a_condition_lends_no_type_whatever_its_name():
    @pointwise_operator
    def masked(mask: Condition, x: Tensor, otherwise: Tensor) -> Tensor:
        return pointwise(select, mask, x, otherwise)

    result = apply(masked, np.array([True, False]), constant(np.int8([1, 2])), 7)
    np.testing.assert_array_equal(result.data, np.int8([1, 7]), strict=True)
