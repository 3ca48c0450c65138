"""ResNets (He et al., 2015). The weights give each layer's width."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from foveal import nn
from foveal.graph.trace.traced import Traced
from foveal.zoo.layers import batch_norm, classifier, conv
from foveal.zoo.weights import Weights

Branch: TypeAlias = Callable[[Traced, Weights, int], Traced]
"""What a residual block adds to its input, given the block's weights and stride."""


def resnet18(images: Traced, weights: Weights) -> Traced:
    return resnet(images, weights, basic_branch, depths=(2, 2, 2, 2))


def resnet50(images: Traced, weights: Weights) -> Traced:
    return resnet(images, weights, bottleneck_branch, depths=(3, 4, 6, 3))


def resnet(images: Traced, weights: Weights, branch: Branch, depths: Sequence[int]) -> Traced:
    x = nn.relu(batch_norm(conv(images, weights / "conv1", stride=2), weights / "bn1"))
    x = nn.max_pool(x, 3, stride=2, padding=1)
    for stage, depth in enumerate(depths, 1):
        for block in range(depth):
            stride = 2 if stage > 1 and block == 0 else 1
            x = residual_block(x, weights / f"layer{stage}" / block, branch, stride)
    return classifier(x, weights / "fc")


def residual_block(x: Traced, block: Weights, branch: Branch, stride: int) -> Traced:
    y = branch(x, block, stride)
    if x.shape != y.shape:
        x = batch_norm(conv(x, block / "downsample" / 0, stride), block / "downsample" / 1)
    return nn.relu(x + y)


def basic_branch(x: Traced, block: Weights, stride: int) -> Traced:
    y = nn.relu(batch_norm(conv(x, block / "conv1", stride), block / "bn1"))
    return batch_norm(conv(y, block / "conv2"), block / "bn2")


def bottleneck_branch(x: Traced, block: Weights, stride: int) -> Traced:
    """The 1x1, 3x3 and 1x1 branch. The 3x3 filter takes the stride, as in "ResNet v1.5"."""
    y = nn.relu(batch_norm(conv(x, block / "conv1"), block / "bn1"))
    y = nn.relu(batch_norm(conv(y, block / "conv2", stride), block / "bn2"))
    return batch_norm(conv(y, block / "conv3"), block / "bn3")
