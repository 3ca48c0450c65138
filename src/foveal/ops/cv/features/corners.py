"""Images that are zero except at corners, where they hold each one's strength."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from foveal.core.dtypes import UINT8
from foveal.ir.arithmetic import cast, clamp, is_nan, maximum, minimum, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, stage
from foveal.ops.arguments import flag
from foveal.ops.cv.filters.gradients import harris_response
from foveal.ops.cv.filters.ranking import non_max_suppression
from foveal.ops.cv.support.borders import Extended, Taps, stencil
from foveal.ops.cv.support.pixels import only_plane, require_image
from foveal.ops.cv.support.reductions import extremes
from foveal.ops.definition import operator
from foveal.ops.roles import Image, Scalar

_RADIUS = 3
_HALF_CIRCLE = ((-3, 0), (-3, 1), (-2, 2), (-1, 3), (0, 3), (1, 3), (2, 2), (3, 1))
_CIRCLE = (*_HALF_CIRCLE, *((-down, -right) for down, right in _HALF_CIRCLE))

_Choice = Callable[[Expr, Expr], Expr]


def _is_inside(image: Image, y: Expr, x: Expr, margin: int) -> Expr:
    height, width = image.shape[:2]
    return (y >= margin) & (y < height - margin) & (x >= margin) & (x < width - margin)


def _best_arc(circle: Sequence[Expr], worse: _Choice, better: _Choice) -> Expr:
    """The worst sample of the best arc of nine samples on the circle.

    Each arc is a run of eight that starts at an even place, and the sample before it or after.
    """
    runs = [worse(*pair) for pair in zip(circle[::2], circle[1::2], strict=True)]
    for pairs in (1, 2):
        runs = [worse(run, runs[(n + pairs) % len(runs)]) for n, run in enumerate(runs)]
    ends = [better(circle[2 * n - 1], circle[2 * n - 8]) for n in range(len(runs))]
    return functools.reduce(better, map(worse, runs, ends))


@operator
def fast_corners(x: Image, threshold: Scalar, suppress: bool = True) -> Image:
    """The FAST-9 contrast of each corner, and zero elsewhere.

    The contrast is the least by which nine pixels in a row on the circle are all brighter or all
    darker.
    """
    require_image("x", x, [UINT8], channels=[1])
    source = Extended(only_plane(x), "replicate")
    level = cast(clamp(select(is_nan(threshold[()]), 255, threshold[()]), 0, 255), UINT8)

    def contrast(y: Expr, u: Expr) -> Expr:
        centre, circle = source[y, u], [source[y + down, u + right] for down, right in _CIRCLE]
        brighter = maximum(_best_arc(circle, minimum, maximum), centre) - centre
        darker = centre - minimum(_best_arc(circle, maximum, minimum), centre)
        return select(_is_inside(x, y, u, _RADIUS), maximum(brighter, darker), 0)

    def corner_strength(at: Taps) -> Expr:
        around = (at(*step) for step in itertools.product((-1, 0, 1), repeat=2) if any(step))
        # A contrast of one is a score of zero, which beats no neighbour.
        bar = functools.reduce(maximum, around, maximum(level, 1)) if suppresses else level
        return select(at(0, 0) > bar, at(0, 0), 0)

    suppresses = flag("suppress", suppress)
    return stencil(stage(x.shape[:2], contrast), (3, 3), "replicate", 0, corner_strength)


@operator
def harris_corners(
    x: Image, threshold: Scalar, block: int, size: int, k: Scalar, relative: bool
) -> Tensor:
    """The Harris response at its positive local maxima above the threshold, and zero elsewhere."""
    require_image("x", x, channels=[1])
    response = harris_response(only_plane(x), block, size, k)
    peaks, bar = non_max_suppression(response), threshold[()]
    if flag("relative", relative):
        (strongest,) = extremes(response, "max")
        bar *= stage((), strongest)[()]

    def corner_strength(y: Expr, u: Expr) -> Expr:
        return select(_is_inside(x, y, u, 1) & (peaks[y, u] > maximum(bar, 0)), peaks[y, u], 0)

    return stage(response.shape, corner_strength)
