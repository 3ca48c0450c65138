"""Architectures that Foveal was not tuned on, against ONNX Runtime and OpenVINO."""

from __future__ import annotations

import argparse

from benchmarks import networks
from benchmarks.cases import Case, Origin, declare_folders, matching
from benchmarks.report import Row

# Their weights are random. They say what to expect of a new model only while nobody tunes for them.
CASES = tuple(
    Case(f"untuned/{file}.onnx", Origin.EXPORT, "Untuned networks", title=title)
    for title, file in {
        "RegNetY-1.6GF": "regnety_016",
        "DenseNet-121": "densenet121",
        "EfficientNet-B0": "efficientnet_b0",
        "ConvNeXt-T": "convnext_tiny",
        "ViT-S/16": "vit_small",
        "Swin-T": "swin_tiny",
        "U-Net, 256x256": "unet",
        "SegFormer-B0, 512x512": "segformer_b0",
        "Whisper-tiny's encoder": "whisper_tiny_encoder",
        "BERT-base, 512 tokens": "bert_base",
    }.items()
)


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", help="time only the cases whose name has one of these")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    return networks.time_cases(matching(CASES, arguments.names), arguments, networks.ONNX_RIVALS)
