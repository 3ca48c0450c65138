"""Updates: tensors that differ from another in few elements, and so can take over its memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveal.core.dtypes import BOOL, INDEX, Array
from foveal.ir.arithmetic import cast, clamp, const, select
from foveal.ir.expr import Axis, Expr, Load
from foveal.ir.index import as_index, ravel
from foveal.ir.tensor import Primitive, Tensor, offset_of
from foveal.ir.traverse import inline, reduces


class Changes(NamedTuple):
    """An update as a loop: in each `turn`, a `term` goes to a `place` for each of the `units`."""

    turn: Axis
    units: tuple[Axis, ...]
    applies: Expr
    place: Expr
    """An offset, which is inside the tensor even if the change does not apply."""
    term: Expr
    combine: str


class Update(Primitive):
    """A copy of its first source, in which a subclass changes some elements.

    One kernel makes the copy, and the others only the changes. The copy is left out where the
    `donor` gives its memory to the result.
    """

    @property
    def original(self) -> Tensor:
        return self.sources[0]

    @property
    def donor(self) -> Tensor | None:
        """The tensor that can be changed in place, or `None` if its kernels write every element."""
        return self.original

    def changes(self) -> Changes | None:
        """Its changes, for a kernel that holds it among other work, or `None` if none can."""
        return None

    def element(self, *position: Expr) -> Expr:
        """Its definition as a stage's body, if it has `changes`. It looks through all of those."""
        return self.original[position]

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        return sources[0].copy()


class SliceUpdate(Update):
    """A tensor with a smaller one laid over it, which is moved as far as it must be to fit.

    The sources are the original, the donor, the patch, and the int32 start along each axis. A start
    is a scalar, or has an element for each entry along the first axis. The donor may differ from
    the original in elements that the caller leaves unspecified.
    """

    @property
    def donor(self) -> Tensor:
        return self.sources[1]

    @property
    def patch(self) -> Tensor:
        return self.sources[2]

    def corner(self, position: Sequence[Expr]) -> list[Expr]:
        """How far an element of the patch moves along each axis."""
        axes = zip(self.sources[3:], self.shape, self.patch.shape, strict=True)
        return [
            clamp(cast(start[position[: start.rank]], INDEX), 0, as_index(whole) - part)
            for start, whole, part in axes
        ]

    def changes(self) -> Changes:
        units = tuple(map(Axis, self.patch.shape))
        own = list(map(as_index, units))
        place = ravel([i + n for i, n in zip(own, self.corner(own), strict=True)], self.shape)
        return Changes(Axis(1), units, const(True, BOOL), place, self.patch[own], "replace")

    def element(self, *position: Expr) -> Expr:
        is_inside: Expr = const(True, BOOL)
        nearest = []
        for index, start, n in zip(position, self.corner(position), self.patch.shape, strict=True):
            is_inside &= (index >= start) & (index < start + n)
            nearest.append(clamp(index - start, 0, as_index(n) - 1))
        return select(is_inside, self.patch[nearest], self.original[position])

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        original, _, patch, *starts = sources
        result, places = original.copy(), []
        grid: Sequence[Array] = np.indices(patch.shape, sparse=True)
        for own, start, whole, part in zip(grid, starts, shape, patch.shape, strict=True):
            corner = np.clip(start, 0, whole - part)
            places.append(own + corner.reshape(-1, *[1] * (patch.ndim - 1)))
        result[tuple(places)] = patch
        return result


def storage_of(tensor: Tensor) -> Tensor | None:
    """The stored tensor that has the very bytes of this one, which may be a reshape of it."""
    position = tuple(as_index(Axis(extent)) for extent in tensor.shape)
    element = inline(tensor[position], lambda access: not reduces(access.tensor))
    if not isinstance(element, Load) or reduces(source := element.tensor):
        return None
    is_whole = as_index(source.size) is as_index(tensor.size)
    return source if is_whole and offset_of(element) is ravel(position, tensor.shape) else None
