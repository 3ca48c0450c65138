"""The loops that the primitives share. A `for` over one of these emits its body in each form."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from foveal.backends.cpu.codegen import THREADS
from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.core.dtypes import INDEX, INT64
from foveal.ir.arithmetic import cast, clamp, const, minimum, not_equal
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index
from foveal.ir.intrinsics import lane_bits, trailing_zeros
from foveal.ir.primitives import ImagePrimitive

WORD_BITS = INT64.bits
FEWEST_PIXELS_PER_STRIP = 2**15


class Strips:
    """A band of rows for each thread, for work in which each band has a result of its own."""

    def __init__(self, primitive: ImagePrimitive) -> None:
        self._height = height = primitive.height
        worthwhile = height * primitive.width // FEWEST_PIXELS_PER_STRIP
        self.count = clamp(worthwhile, 1, minimum(height, THREADS))
        self.most_rows = height // self.count + 1

    def rows(self, builder: Builder, strip: Expr) -> AbstractContextManager[Expr]:
        first, end = (self._height * each // self.count for each in (strip, strip + 1))
        return builder.loop(first, end)


def in_blocks(builder: Builder, length: Extent, size: int) -> Iterator[tuple[Expr, int]]:
    """The start and size of each whole block, and then of each single element that is left."""
    whole, left_over = as_index(length) // size, as_index(length) % size
    if whole.bounds[1]:
        with builder.loop(0, whole) as block:
            yield block * size, size
    if left_over.bounds[1]:
        with builder.loop(whole * size, length) as element:
            yield element, 1


def in_vectors(builder: Builder, length: Extent, lanes: int) -> Iterator[Expr]:
    """The positions in each whole vector, and then each single one that is left."""
    for start, size in in_blocks(builder, length, lanes):
        yield start + lane_numbers(size)


def in_words(
    builder: Builder, length: Expr, *tests: Callable[[Expr], Expr]
) -> Iterator[tuple[Expr, list[Expr]]]:
    """The number of each word of positions, and for each test the bits of those that pass it."""
    whole = length // WORD_BITS
    with builder.loop(0, whole) as word:
        yield word, [lane_bits(test(word * WORD_BITS + lane_numbers(WORD_BITS))) for test in tests]
    with builder.if_(length % WORD_BITS > 0):
        partial = [builder.variable(const(0, INT64), "bits") for _ in tests]
        with builder.loop(0, length % WORD_BITS) as bit:
            for bits, test in zip(partial, tests, strict=True):
                passes = cast(test(whole * WORD_BITS + bit), INT64)
                builder.assign(bits, bits | passes << cast(bit, INT64))
        yield whole, list(partial)


@contextmanager
def each_set_bit(builder: Builder, word: Expr) -> Iterator[Expr]:
    """Yields the number of the bit, lowest first."""
    left = builder.variable(word, "bits")
    with builder.while_(not_equal(left, 0)):
        yield builder.let(cast(trailing_zeros(left), INDEX))
        builder.assign(left, left & left - 1)
