"""The operators of neural networks. Each runs at once on arrays, and traces inside `jit`.

Images are NHWC. Quantized operands are `Quantized`, and `scale=` and `zero_point=` describe the
result. The definitions are in `foveal.ops.nn`.
"""

from foveal.nn.detection import Detections as Detections
from foveal.nn.detection import grid_anchors as grid_anchors
from foveal.nn.detection import select_boxes as select_boxes
from foveal.nn.quantized import dynamic_quantize as dynamic_quantize
from foveal.nn.quantized import quantize as quantize
from foveal.ops.nn import (
    activation,
    blocks,
    boxes,
    conversion,
    convolution,
    einstein,
    elementwise,
    gathering,
    matrix,
    movement,
    norms,
    pooling,
    reduction,
    resizing,
    sampling,
    scans,
    scattering,
    softmaxes,
    sorting,
    transcendental,
    transposed,
)
from foveal.ops.nn.attention import attention as _attention
from foveal.runtime.api.direct import Direct

abs = Direct(activation.abs)
ceil = Direct(activation.ceil)
clip = Direct(activation.clip)
elu = Direct(activation.elu)
exp = Direct(activation.exp)
floor = Direct(activation.floor)
gelu = Direct(activation.gelu)
hard_sigmoid = Direct(activation.hard_sigmoid)
hard_swish = Direct(activation.hard_swish)
leaky_relu = Direct(activation.leaky_relu)
log = Direct(activation.log)
relu = Direct(activation.relu)
round = Direct(activation.round)
rsqrt = Direct(activation.rsqrt)
sigmoid = Direct(activation.sigmoid)
sign = Direct(activation.sign)
softplus = Direct(activation.softplus)
sqrt = Direct(activation.sqrt)
square = Direct(activation.square)
tanh = Direct(activation.tanh)

attention = Direct(_attention)

batch_to_space = Direct(blocks.batch_to_space)
col2im = Direct(blocks.col2im)
depth_to_space = Direct(blocks.depth_to_space)
im2col = Direct(blocks.im2col)
pack_columns = Direct(blocks.pack_columns)
pack_rows = Direct(blocks.pack_rows)
space_to_batch = Direct(blocks.space_to_batch)
space_to_depth = Direct(blocks.space_to_depth)

decode_boxes = Direct(boxes.decode_boxes)
suppress_boxes = Direct(boxes.suppress_boxes)

dequantize = Direct(conversion.dequantize)

conv = Direct(convolution.conv)
conv2d = Direct(convolution.conv2d)
depthwise_conv2d = Direct(convolution.depthwise_conv2d)
locally_connected = Direct(convolution.locally_connected)

einsum = Direct(einstein.einsum)

add = Direct(elementwise.add)
divide = Direct(elementwise.divide)
maximum = Direct(elementwise.maximum)
minimum = Direct(elementwise.minimum)
multiply = Direct(elementwise.multiply)
prelu = Direct(elementwise.prelu)
squared_difference = Direct(elementwise.squared_difference)
subtract = Direct(elementwise.subtract)
where = Direct(elementwise.where)

gather = Direct(gathering.gather)
gather_elements = Direct(gathering.gather_elements)
gather_nd = Direct(gathering.gather_nd)

dense = Direct(matrix.dense)
gemm = Direct(matrix.gemm)
matmul = Direct(matrix.matmul)

broadcast_to = Direct(movement.broadcast_to)
concatenate = Direct(movement.concatenate)
pad = Direct(movement.pad)
reshape = Direct(movement.reshape)
tile = Direct(movement.tile)
transpose = Direct(movement.transpose)

log_softmax = Direct(softmaxes.log_softmax)
softmax = Direct(softmaxes.softmax)

batch_norm = Direct(norms.batch_norm)
group_norm = Direct(norms.group_norm)
l2_normalize = Direct(norms.l2_normalize)
layer_norm = Direct(norms.layer_norm)
local_response_norm = Direct(norms.local_response_norm)
lp_normalize = Direct(norms.lp_normalize)
rms_norm = Direct(norms.rms_norm)

argmax_pool = Direct(pooling.argmax_pool)
average_pool = Direct(pooling.average_pool)
l2_pool = Direct(pooling.l2_pool)
lp_pool = Direct(pooling.lp_pool)
max_pool = Direct(pooling.max_pool)
max_unpool = Direct(pooling.max_unpool)

arg_max = Direct(reduction.arg_max)
arg_min = Direct(reduction.arg_min)
max = Direct(reduction.max)
mean = Direct(reduction.mean)
min = Direct(reduction.min)
prod = Direct(reduction.prod)
sum = Direct(reduction.sum)
sum_squares = Direct(reduction.sum_squares)

resize = Direct(resizing.resize)

grid_sample = Direct(sampling.grid_sample)
roi_align = Direct(sampling.roi_align)
roi_pool = Direct(sampling.roi_pool)

cumprod = Direct(scans.cumprod)
cumsum = Direct(scans.cumsum)

scatter_elements = Direct(scattering.scatter_elements)
scatter_nd = Direct(scattering.scatter_nd)

top_k = Direct(sorting.top_k)

acos = Direct(transcendental.acos)
acosh = Direct(transcendental.acosh)
asin = Direct(transcendental.asin)
asinh = Direct(transcendental.asinh)
atan = Direct(transcendental.atan)
atan2 = Direct(transcendental.atan2)
atanh = Direct(transcendental.atanh)
cos = Direct(transcendental.cos)
cosh = Direct(transcendental.cosh)
erf = Direct(transcendental.erf)
expm1 = Direct(transcendental.expm1)
log1p = Direct(transcendental.log1p)
sin = Direct(transcendental.sin)
sinh = Direct(transcendental.sinh)
tan = Direct(transcendental.tan)

conv2d_transpose = Direct(transposed.conv2d_transpose)
conv_transpose = Direct(transposed.conv_transpose)
