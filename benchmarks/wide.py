"""Twenty architectures with random weights, against ONNX Runtime and OpenVINO."""

from __future__ import annotations

import argparse

from benchmarks import networks
from benchmarks.cases import Case, Origin, declare_folders, matching
from benchmarks.report import Row

_HALVES = {
    "Profiled": {
        "DenseNet-121": "densenet121",
        "ConvNeXt-T": "convnext_tiny",
        "ViT-S/16": "vit_small",
        "Swin-T": "swin_tiny",
        "LR-ASPP, 512x512": "lraspp",
        "Diffusion U-Net, 32x32": "diffusion_unet",
        "Whisper-tiny's encoder": "whisper_tiny_encoder",
        "HiFi-GAN V2, 128 frames": "hifigan_v2",
        "GRU recogniser, 300 frames": "gru_recogniser",
        "BERT-base, 512 tokens": "bert_base",
    },
    # These say what to expect of a new model only while nobody profiles them.
    "Set aside": {
        "RegNetY-1.6GF": "regnety_016",
        "EfficientNet-B0": "efficientnet_b0",
        "MobileViT-S": "mobilevit_s",
        "U-Net, 256x256": "unet",
        "SegFormer-B0, 512x512": "segformer_b0",
        "SSDLite, 320x320": "ssdlite",
        "DETR on ResNet-18, 320x320": "detr_resnet18",
        "wav2vec2-base, 1 second": "wav2vec2_base",
        "LSTM language model, 4x35 words": "lstm_language_model",
        "T5-small's encoder, 128 tokens": "t5_small_encoder",
    },
}

CASES = tuple(
    Case(f"wide/{file}.onnx", Origin.EXPORT, half, title=title)
    for half, files in _HALVES.items()
    for title, file in files.items()
)


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", help="time only the cases whose name has one of these")
    parser.add_argument("--half", choices=_HALVES, help="time only this half")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    cases = [case for case in CASES if arguments.half in (None, case.table)]
    return networks.time_cases(matching(cases, arguments.names), arguments, networks.ONNX_RIVALS)
