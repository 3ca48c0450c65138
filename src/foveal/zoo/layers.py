"""PyTorch's modules in terms of `foveal.nn`, which keeps channels last."""

from __future__ import annotations

from foveal import nn
from foveal.graph.trace.traced import Traced
from foveal.zoo.weights import Weights


def conv(x: Traced, module: Weights, stride: int = 1) -> Traced:
    """A `Conv2d`, padded by half the filter, so that only the stride shrinks the image."""
    filters = module["weight"].transpose(0, 2, 3, 1)
    return nn.conv2d(x, filters, stride=stride, padding=filters.shape[1] // 2)


def depthwise_conv(x: Traced, module: Weights, stride: int = 1) -> Traced:
    filters = module["weight"][:, 0].transpose(1, 2, 0)
    return nn.depthwise_conv2d(x, filters, stride=stride, padding=filters.shape[0] // 2)


def batch_norm(x: Traced, module: Weights) -> Traced:
    """A `BatchNorm2d`. After a convolution it is free: the compiler folds it into the filters."""
    mean, variance = module["running_mean"], module["running_var"]
    return nn.batch_norm(x, mean, variance, gamma=module["weight"], beta=module["bias"])


def classifier(x: Traced, module: Weights) -> Traced:
    """A linear layer over each channel's mean."""
    return nn.dense(nn.mean(x, (1, 2)), module["weight"], module["bias"])
