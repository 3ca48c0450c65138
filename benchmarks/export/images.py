"""Networks for images."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import nn

from benchmarks.export.tracing import (
    TRACED,
    Function,
    export,
    export_with_random_weights,
    first_output,
)


def pretrained_classifier(name: str, path: Path) -> None:
    export(timm.create_model(name, pretrained=True), torch.rand(1, 3, 224, 224), path)


def classifier(name: str, path: Path, batch: int = 1, **options: Any) -> None:
    example = torch.randn(batch, 3, 224, 224)
    export_with_random_weights(timm.create_model(name), example, path, **options)


def unet(path: Path, widths: tuple[int, ...] = (32, 64, 128, 256, 512), classes: int = 2) -> None:
    def convolutions(inputs: int, width: int) -> Any:
        pairs = (
            (nn.Conv2d(n, width, 3, padding=1), nn.BatchNorm2d(width)) for n in (inputs, width)
        )
        return nn.Sequential(*(layer for pair in pairs for layer in (*pair, nn.ReLU())))

    def forward(network: Any, x: Any) -> Any:
        first, *others = network["down"]
        skips = [first(x)]
        for level in others:
            skips.append(level(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for enlarge, level in zip(network["enlarge"], network["up"], strict=True):
            x = level(torch.cat([skips.pop(), enlarge(x)], 1))
        return network["head"](x)

    rising = widths[-2::-1]
    parts = {
        "down": nn.ModuleList(map(convolutions, (3, *widths), widths)),
        "enlarge": nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, stride=2) for n in rising),
        "up": nn.ModuleList(convolutions(2 * n, n) for n in rising),
        "head": nn.Conv2d(widths[0], classes, 1),
    }
    network = Function(nn.ModuleDict(parts), forward)
    export_with_random_weights(network, torch.randn(1, 3, 256, 256), path)


def segformer(path: Path) -> None:
    config = transformers.SegformerConfig(num_labels=150)  # Its defaults are B0's.
    network = transformers.SegformerForSemanticSegmentation(config)
    export_with_random_weights(first_output(network), torch.randn(1, 3, 512, 512), path)


def diffusion_unet(path: Path, widths: tuple[int, ...] = (64, 128, 256)) -> None:
    """A denoiser of latents: residual blocks with group norms, and attention at the bottom."""

    def normed_convolution(inputs: int, width: int) -> Any:
        return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, width, 3, 1, 1))

    def residual(inputs: int, width: int) -> Any:
        branch = normed_convolution(inputs, width) + normed_convolution(width, width)
        shortcut = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1)
        return Function(nn.ModuleList([branch, shortcut]), lambda both, x: both[0](x) + both[1](x))

    def forward(network: Any, x: Any) -> Any:
        x, skips = network["stem"](x), []
        for level, shrink in zip(network["down"], network["shrink"], strict=True):
            skips.append(level(x))
            x = shrink(skips[-1])
        x = network["bottom"](x)
        pixels = network["norm"](x).flatten(2).mT
        x = x + network["attention"](pixels, pixels, pixels, need_weights=False)[0].mT.view_as(x)
        for level in network["up"]:
            x = level(torch.cat([nn.functional.interpolate(x, scale_factor=2), skips.pop()], 1))
        return network["head"](x)

    *upper, deepest = widths
    joined = [a + b for a, b in zip(upper, widths[1:], strict=True)]
    parts = {
        "stem": nn.Conv2d(4, widths[0], 3, padding=1),
        "down": nn.ModuleList(map(residual, (widths[0], *upper), upper)),
        "shrink": nn.ModuleList(nn.Conv2d(n, n, 3, 2, 1) for n in upper),
        "bottom": residual(upper[-1], deepest),
        "norm": nn.GroupNorm(32, deepest),
        "attention": nn.MultiheadAttention(deepest, 4, batch_first=True),
        "up": nn.ModuleList(map(residual, joined[::-1], upper[::-1])),
        "head": normed_convolution(widths[0], 4),
    }
    network = Function(nn.ModuleDict(parts), forward)
    export_with_random_weights(network, torch.randn(1, 4, 32, 32), path)


def lraspp(path: Path) -> None:
    segmenter = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    network = Function(segmenter, lambda network, x: network(x)["out"])
    export_with_random_weights(network, torch.randn(1, 3, 512, 512), path)


def ssdlite(path: Path) -> None:
    """The detector up to its boxes' offsets and scores."""

    def forward(network: Any, x: Any) -> Any:
        if any(each.training for each in network.modules()):
            # The last map is one pixel, which alone would give a batch norm no statistics.
            x = torch.cat([x, torch.randn(7, *x.shape[1:])])
        return tuple(network.head([*network.backbone(x).values()]).values())

    detector = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    export_with_random_weights(Function(detector, forward), torch.randn(1, 3, 320, 320), path)


def detr(path: Path) -> None:
    backbone = transformers.ResNetConfig(
        layer_type="basic",
        depths=[2, 2, 2, 2],
        hidden_sizes=[64, 128, 256, 512],
        out_features=["stage4"],
    )
    detector = transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    )
    network = Function(detector, lambda network, x: network(x)[:2])
    export_with_random_weights(network, torch.randn(1, 3, 320, 320), path)


def faster_rcnn(path: Path) -> None:
    """The whole detector, with its proposals and suppression."""
    detector = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None
    )
    # Untrained scores are all alike, and none would pass its threshold.
    detector.rpn.head.cls_logits.weight *= 30
    detector.roi_heads.box_predictor.cls_score.weight *= 20
    network = Function(detector, lambda network, x: tuple(network([x[0]])[0].values()))
    export_with_random_weights(network, torch.rand(1, 3, 320, 320), path, **TRACED)
