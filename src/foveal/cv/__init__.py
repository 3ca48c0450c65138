"""The vision operators. Each runs at once on arrays, and traces and fuses inside `jit`.

This package is their public face, and their definitions are in `foveal.ops.cv`. Most faces are one
`Direct(operator)`. The others check arguments, choose and chain operators, and ask `foveal.ops.cv`
for tables or to finish results on the host: work that needs the graph or the runtime, which no
definition may import.
"""

from foveal.cv.arithmetic import (
    absdiff,
    accumulate,
    accumulate_squared,
    accumulate_weighted,
    add,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    convert_depth,
    in_range,
    lookup,
    multiply,
    subtract,
    threshold,
)
from foveal.cv.colour import combine_channels, convert_color, extract_channel
from foveal.cv.custom import pointwise, stencil
from foveal.cv.detection import hog, hog_detect, hog_scores
from foveal.cv.features import canny, fast_corners, harris_corners, track_points
from foveal.cv.filters import (
    box_blur,
    derivative,
    dilate,
    erode,
    fill_border,
    filter2d,
    gaussian_blur,
    gaussian_pyramid,
    harris_response,
    laplacian_pyramid,
    magnitude,
    median_blur,
    non_max_suppression,
    phase,
    rank_filter,
    reconstruct,
    scharr,
    separable_filter,
    sobel,
)
from foveal.cv.geometry import (
    crop_and_resize,
    remap,
    resize,
    transpose,
    warp_affine,
    warp_perspective,
)
from foveal.cv.letterboxing import letterbox, unletterbox, unletterbox_boxes
from foveal.cv.normalising import normalize
from foveal.cv.statistics import (
    equalize_histogram,
    histogram,
    integral,
    mean_stddev,
    min_max_location,
)
from foveal.ops.cv.custom.samples import Sample, Window

__all__ = [
    "Sample",
    "Window",
    "absdiff",
    "accumulate",
    "accumulate_squared",
    "accumulate_weighted",
    "add",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "box_blur",
    "canny",
    "combine_channels",
    "convert_color",
    "convert_depth",
    "crop_and_resize",
    "derivative",
    "dilate",
    "equalize_histogram",
    "erode",
    "extract_channel",
    "fast_corners",
    "fill_border",
    "filter2d",
    "gaussian_blur",
    "gaussian_pyramid",
    "harris_corners",
    "harris_response",
    "histogram",
    "hog",
    "hog_detect",
    "hog_scores",
    "in_range",
    "integral",
    "laplacian_pyramid",
    "letterbox",
    "lookup",
    "magnitude",
    "mean_stddev",
    "median_blur",
    "min_max_location",
    "multiply",
    "non_max_suppression",
    "normalize",
    "phase",
    "pointwise",
    "rank_filter",
    "reconstruct",
    "remap",
    "resize",
    "scharr",
    "separable_filter",
    "sobel",
    "stencil",
    "subtract",
    "threshold",
    "track_points",
    "transpose",
    "unletterbox",
    "unletterbox_boxes",
    "warp_affine",
    "warp_perspective",
]
