"""Resizing, sampling, normalisation, and the rarer convolutions and pools."""

from foveal.ops.nn import (
    blocks,
    convolution,
    einstein,
    matrix,
    norms,
    pooling,
    resizing,
    sampling,
    transposed,
)
from foveal.runtime.direct import Direct

__all__ = [
    "argmax_pool",
    "batch_to_space",
    "col2im",
    "conv",
    "conv2d_transpose",
    "conv_transpose",
    "depth_to_space",
    "einsum",
    "gemm",
    "grid_sample",
    "group_norm",
    "im2col",
    "l2_normalize",
    "l2_pool",
    "layer_norm",
    "local_response_norm",
    "locally_connected",
    "lp_normalize",
    "lp_pool",
    "max_unpool",
    "pack_columns",
    "pack_rows",
    "resize",
    "rms_norm",
    "roi_align",
    "roi_pool",
    "space_to_batch",
    "space_to_depth",
]

batch_to_space = Direct(blocks.batch_to_space)
col2im = Direct(blocks.col2im)
depth_to_space = Direct(blocks.depth_to_space)
im2col = Direct(blocks.im2col)
pack_columns = Direct(blocks.pack_columns)
pack_rows = Direct(blocks.pack_rows)
space_to_batch = Direct(blocks.space_to_batch)
space_to_depth = Direct(blocks.space_to_depth)

conv = Direct(convolution.conv)
locally_connected = Direct(convolution.locally_connected)

einsum = Direct(einstein.einsum)

gemm = Direct(matrix.gemm)

group_norm = Direct(norms.group_norm)
l2_normalize = Direct(norms.l2_normalize)
layer_norm = Direct(norms.layer_norm)
local_response_norm = Direct(norms.local_response_norm)
lp_normalize = Direct(norms.lp_normalize)
rms_norm = Direct(norms.rms_norm)

argmax_pool = Direct(pooling.argmax_pool)
l2_pool = Direct(pooling.l2_pool)
lp_pool = Direct(pooling.lp_pool)
max_unpool = Direct(pooling.max_unpool)

resize = Direct(resizing.resize)

grid_sample = Direct(sampling.grid_sample)
roi_align = Direct(sampling.roi_align)
roi_pool = Direct(sampling.roi_pool)

conv2d_transpose = Direct(transposed.conv2d_transpose)
conv_transpose = Direct(transposed.conv_transpose)
