"""MobileNetV2 (Sandler et al., 2018). The weights give each layer's width."""

from __future__ import annotations

from foveal import nn
from foveal.graph.trace.traced import Traced
from foveal.zoo.layers import batch_norm, classifier, conv, depthwise_conv
from foveal.zoo.weights import Weights

_STAGES = ((2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1))
"""For each stage of inverted residuals: how many there are, and the stride of the first."""


def mobilenet_v2(images: Traced, weights: Weights) -> Traced:
    x = relu6(batch_norm(conv(images, weights / "conv_stem", stride=2), weights / "bn1"))
    x = separable_block(x, weights / "blocks" / 0 / 0)
    for stage, (depth, stride) in enumerate(_STAGES, 1):
        for block in range(depth):
            x = inverted_residual(x, weights / "blocks" / stage / block, 1 if block else stride)
    x = relu6(batch_norm(conv(x, weights / "conv_head"), weights / "bn2"))
    return classifier(x, weights / "classifier")


def separable_block(x: Traced, block: Weights) -> Traced:
    y = relu6(batch_norm(depthwise_conv(x, block / "conv_dw"), block / "bn1"))
    return batch_norm(conv(y, block / "conv_pw"), block / "bn2")


def inverted_residual(x: Traced, block: Weights, stride: int) -> Traced:
    """A block that widens, filters each channel alone, and narrows again."""
    y = relu6(batch_norm(conv(x, block / "conv_pw"), block / "bn1"))
    y = relu6(batch_norm(depthwise_conv(y, block / "conv_dw", stride), block / "bn2"))
    y = batch_norm(conv(y, block / "conv_pwl"), block / "bn3")
    return x + y if x.shape == y.shape else y


def relu6(x: Traced) -> Traced:
    return nn.clip(x, 0, 6)
