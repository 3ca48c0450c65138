"""Histograms of oriented gradients: descriptors, window scores and a multi-scale detector."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np

from foveal.core.dtypes import FLOAT32, Array, as_array, as_dtype
from foveal.cv.geometry import resize
from foveal.graph.build import apply, as_value
from foveal.graph.trace.deferred import Deferred
from foveal.graph.trace.traced import Traced
from foveal.ir import tensor as ir
from foveal.ops.arguments import Pair, integer, number, require
from foveal.ops.cv.features import hog as ops
from foveal.ops.cv.features.hog_search import HogSearch, search_scales
from foveal.ops.cv.features.hog_settings import HogOptions, HogSettings
from foveal.runtime.api.direct import Direct, Image, Tensor
from foveal.runtime.capture.recording import is_tracing

PERSON = (128, 64)
"""The window of OpenCV's default people detector."""


@Direct
def hog(x: Image, window: Pair | None = None, **options: Unpack[HogOptions]) -> Traced:
    """OpenCV's descriptor of each window, as rows x columns x values.

    Without a `window`, that of each block.
    """
    with ops.hog.named_in_errors():
        settings = HogSettings.of(window, **options)
    blocks = apply(ops.hog, x, settings)
    if all(axis.is_whole_grid for axis in (settings.down, settings.across)):
        return Traced(blocks)
    return Traced(apply(ops.hog_descriptors, blocks, settings))


@Direct
def hog_scores(
    x: Image, weights: Tensor, window: Pair = PERSON, **options: Unpack[HogOptions]
) -> Traced:
    """Each window's descriptor times `weights`, as rows x columns, or that x models.

    `weights` is one model, or a row for each. A value after the descriptor's last is the bias.
    """
    with ops.hog.named_in_errors():
        settings = HogSettings.of(window, **options)
        weights = Traced(as_value(weights, name="weights"))
        _require_models(ir.Tensor(*weights.value.type), settings)
    weights, length = weights.astype(FLOAT32), settings.length
    *models, count = weights.shape
    biases = weights[..., length] if count > length else np.zeros(models, np.float32)
    by_column = weights[..., :length].reshape(
        -1, settings.across.blocks, settings.down.blocks, settings.block_length
    )
    by_row = by_column.transpose(0, 2, 1, 3)
    blocks = apply(ops.hog, x, settings)
    return Traced(
        apply(ops.hog_window_scores, blocks, by_row if models else by_row[0], biases, settings)
    )


def hog_detect(
    x: Any,
    weights: Any,
    window: Pair = PERSON,
    *,
    threshold: Any = 0,
    scale: float = 1.05,
    levels: int = 64,
    min_neighbors: int = 2,
    tolerance: float = 0.2,
    limit: int | None = None,
    **options: Unpack[HogOptions],
) -> Any:
    """The boxes in which the models of `hog_scores` find something, strongest first.

    The image is searched at up to `levels` sizes, each `scale` times smaller than the one before.
    Windows that score `threshold` or more are grouped, unless `min_neighbors` is 0.
    """
    with ops.hog.named_in_errors():
        settings = HogSettings.of(window, **options)
        image, x = _typed("x", x)
        ops.require_hog_image(image)
        models, weights = _typed("weights", weights)
        _require_models(models, settings)
        thresholds, threshold = _typed("threshold", threshold)
        require(
            thresholds.shape in ((), models.shape[:-1]),
            "threshold must be one number, or one for each model, "
            f"but its shape is {thresholds.shape}",
        )
        height, width = image.known_shape[:2]
        search = HogSearch(
            settings,
            height,
            width,
            search_scales(height, width, settings, scale, integer("levels", levels, least=1)),
            integer("min_neighbors", min_neighbors, least=0),
            number("tolerance", tolerance),
            None if limit is None else integer("limit", limit, least=0),
        )
        require(0 <= tolerance <= 1, f"tolerance must be from 0 to 1, not {tolerance}")

    def scores_at(shrink: float) -> Any:
        """The score map of the image when it is `shrink` times smaller."""
        size = {"height": round(height / shrink), "width": round(width / shrink)}
        return hog_scores(resize(x, **size) if shrink > 1 else x, weights, window, **options)

    # A call for each level, not one trace of them all, so that all levels share their kernels.
    maps = [scores_at(shrink) for shrink in search.scales]
    if is_tracing.get():
        task = "lists the windows that reach the threshold, and groups them"
        return Deferred("hog_detect", task, search.finish, (threshold, *maps))
    return search.finish(threshold, *maps)


def _typed(name: str, given: Any) -> tuple[ir.Tensor, Traced | Array]:
    """The type of an argument, which may be traced or not, and the argument as a tensor."""
    if isinstance(given, Traced):
        return ir.Tensor(*given.value.type), given
    array = as_array(name, given)
    return ir.Tensor(array.shape, as_dtype(array.dtype)), array


def _require_models(weights: ir.Tensor, settings: HogSettings) -> None:
    length = settings.length
    require(not weights.quantization, "weights must be a plain array, not Quantized")
    require(
        weights.rank in (1, 2) and weights.size and weights.shape[-1] in (length, length + 1),
        f"weights must be {length} numbers and perhaps a bias, or a row of those for each model, "
        f"but its shape is {weights.shape}",
    )
