"""The operators of neural networks. Each runs at once on arrays, and traces inside `jit`.

Images are NHWC. Quantized operands are `Quantized`, and `scale=` and `zero_point=` describe the
result.
"""

from foveal.ops.nn import (
    activation,
    conversion,
    convolution,
    elementwise,
    matrix,
    movement,
    normalization,
    pooling,
    reduction,
)
from foveal.runtime.direct import Direct

abs = Direct(activation.abs)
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
sigmoid = Direct(activation.sigmoid)
softplus = Direct(activation.softplus)
sqrt = Direct(activation.sqrt)
square = Direct(activation.square)
tanh = Direct(activation.tanh)

dequantize = Direct(conversion.dequantize)
quantize = Direct(conversion.quantize)

conv2d = Direct(convolution.conv2d)
depthwise_conv2d = Direct(convolution.depthwise_conv2d)

add = Direct(elementwise.add)
divide = Direct(elementwise.divide)
maximum = Direct(elementwise.maximum)
minimum = Direct(elementwise.minimum)
multiply = Direct(elementwise.multiply)
subtract = Direct(elementwise.subtract)
where = Direct(elementwise.where)

dense = Direct(matrix.dense)
matmul = Direct(matrix.matmul)

concatenate = Direct(movement.concatenate)
pad = Direct(movement.pad)
reshape = Direct(movement.reshape)
transpose = Direct(movement.transpose)

batch_norm = Direct(normalization.batch_norm)
log_softmax = Direct(normalization.log_softmax)
softmax = Direct(normalization.softmax)

average_pool = Direct(pooling.average_pool)
max_pool = Direct(pooling.max_pool)

max = Direct(reduction.max)
mean = Direct(reduction.mean)
min = Direct(reduction.min)
sum = Direct(reduction.sum)
from foveal.nn.indexing import *  # noqa: E402, F403
from foveal.nn.quantized import *  # noqa: E402, F403
from foveal.nn.recurrent import *  # noqa: E402, F403
from foveal.nn.spatial import *  # noqa: E402, F403
