"""Image operators are traced over symbols of their own, so their kernels serve every size."""

import cv2
import numpy as np
import pytest
from vision_checks import picture

import foveal as fv
from foveal import cv, nn
from foveal.core.dtypes import INT16, UINT8
from foveal.core.errors import InputError
from foveal.core.symbols import Symbol
from foveal.core.types import TensorType
from foveal.graph.build import apply
from foveal.graph.fusion.compositions import compose_chain
from foveal.graph.graph import Value, constant
from foveal.ir.shapes import ShapeSpace
from foveal.ir.shapes.functions import guard_function
from foveal.ir.tensor import stage
from foveal.ops.arguments import require
from foveal.ops.cv.filters import pyramids
from foveal.ops.definition import operator
from foveal.ops.roles import Image

SQUARE = np.ones((3, 3), np.uint8)


def image_of(*shape, dtype=UINT8):
    return Value(TensorType(shape, dtype))


def even_columns(traces):
    """An operator that notes the range of its input each time that it is traced."""

    @operator
    def halved(x: Image) -> Image:
        traces.append(x.bounds)
        height, width = x.shape
        require(width % 2 == 0, f"the width must be even, not {width}")
        return stage((height, width // 2), lambda y, u: x[y, 2 * u] >> 1)

    return halved


def test_one_trace_serves_every_size_that_passes_its_guards():
    halved = even_columns(traces := [])
    sizes = [(1, 2), (7, 14), (480, 640)]
    assert [apply(halved, image_of(*size)).shape for size in sizes] == [(1, 1), (7, 7), (480, 320)]
    assert len(traces) == 1
    with pytest.raises(InputError, match="halved: the width must be even, not 9"):
        apply(halved, image_of(4, 9))


def test_its_guards_become_those_of_the_graph():
    halved = even_columns([])
    apply(halved, image_of(2, 2))
    space = ShapeSpace()
    apply(halved, image_of(*space.add([4, 6], [Symbol(0, 4), Symbol(1, 6)])))
    guards = guard_function(space)
    assert [all(guards(size)) for size in [(9, 2), (1, 640), (4, 7)]] == [True, True, False]


def test_a_chain_tells_each_operator_the_range_of_its_input():
    halved = even_columns(traces := [])
    first = apply(halved, image_of(4, 8, dtype=INT16))
    second = apply(halved, first)
    compose_chain([first.producer, second.producer], [second])
    assert traces == [(-32768, 32767), (-16384, 16383)]


def test_a_constant_image_is_folded_at_its_own_size():
    image = picture(9, 14)
    np.testing.assert_array_equal(
        apply(pyramids.pyramid_down, constant(image)).data, cv2.pyrDown(image)
    )


REARRANGEMENTS = {
    "a region": lambda x, join: x[x.shape[0] // 2 : -1, x.shape[1] // 2 :],
    "taps": lambda x, join: x[:, 1:] ^ x[:, :-1],
    "flips and strides": lambda x, join: x[::-1, ::2, ::-1],
    "a channel": lambda x, join: x[..., 1],
    "a new channel axis": lambda x, join: x[..., 0][..., None] + np.uint8([1, 2]),
    "joined channels": lambda x, join: join([x, ~x[..., :1]], 2),
}


@pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)
@pytest.mark.parametrize("rearranged", REARRANGEMENTS.values(), ids=REARRANGEMENTS)
def test_a_chain_that_is_traced_for_one_size_has_the_kernel_of_every_size(backend, rearranged):
    def chain(x):
        height, width, _ = x.shape  # This fixes them.
        return cv.erode(rearranged(cv.dilate(x[:height, :width]), nn.concatenate))

    sources = set()
    for size in [(20, 20), (37, 150), (150, 22)]:
        image, function = picture(*size, 3), fv.jit(chain)
        middle = np.ascontiguousarray(rearranged(cv2.dilate(image, SQUARE), np.concatenate))
        np.testing.assert_array_equal(function(image), cv2.erode(middle, SQUARE))
        sources.add(tuple(kernel.source for kernel in function.explain(image).kernels))
    assert len(sources) == 1
