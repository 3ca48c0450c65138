"""Writes the ONNX files that the benchmarks read."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.export import images, language, sequences

_SWIN = "swin_tiny_patch4_window7_224"
_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

EXPORTS: dict[str, Callable[[Path], None]] = {
    "mobilenetv2_100.onnx": partial(images.pretrained_classifier, "mobilenetv2_100.ra_in1k"),
    "resnet18.onnx": partial(images.pretrained_classifier, "resnet18.a1_in1k"),
    "resnet50.onnx": partial(images.pretrained_classifier, "resnet50.a1_in1k"),
    "swin.onnx": partial(images.classifier, _SWIN, batch=2, dynamic_shapes=({0: "batch"},)),
    "distilgpt2.onnx": partial(language.decoder, "distilbert/distilgpt2"),
    "smollm2.onnx": partial(language.decoder, _SMOLLM2),
    "smollm2_int4/model.onnx": partial(language.decoder_in_int4, _SMOLLM2),
    "minilm_fp16.onnx": language.minilm_in_float16,
    "minilm_q4.onnx": language.minilm_in_int4,
    "minilm_optimised.onnx": language.minilm_optimised,
    "wide/regnety_016.onnx": partial(images.classifier, "regnety_016"),
    "wide/densenet121.onnx": partial(images.classifier, "densenet121"),
    "wide/efficientnet_b0.onnx": partial(images.classifier, "efficientnet_b0"),
    "wide/convnext_tiny.onnx": partial(images.classifier, "convnext_tiny"),
    "wide/vit_small.onnx": partial(images.classifier, "vit_small_patch16_224"),
    "wide/swin_tiny.onnx": partial(images.classifier, _SWIN),
    "wide/unet.onnx": images.unet,
    "wide/segformer_b0.onnx": images.segformer,
    "wide/whisper_tiny_encoder.onnx": sequences.whisper_encoder,
    "wide/bert_base.onnx": sequences.bert,
    "wide/lraspp.onnx": images.lraspp,
    "wide/diffusion_unet.onnx": images.diffusion_unet,
    "wide/hifigan_v2.onnx": sequences.hifigan,
    "wide/gru_recogniser.onnx": sequences.gru_recogniser,
    "wide/ssdlite.onnx": images.ssdlite,
    "wide/detr_resnet18.onnx": images.detr,
    "wide/mobilevit_s.onnx": partial(images.classifier, "mobilevit_s"),
    "wide/wav2vec2_base.onnx": sequences.wav2vec2,
    "wide/t5_small_encoder.onnx": sequences.t5_encoder,
    "wide/lstm_language_model.onnx": sequences.lstm_language_model,
    "faster_rcnn.onnx": images.faster_rcnn,
    "long_encoder.onnx": partial(
        sequences.bert, tokens=4096, hidden_size=384, intermediate_size=1536, num_hidden_layers=2
    ),
}
"""What writes each file, by its path in the folder of exports."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.export", description=__doc__)
    parser.add_argument("folder", type=Path, help="files that are already there are left alone")
    parser.add_argument(
        "words", nargs="*", help="export only the files whose name has one of these"
    )
    arguments = parser.parse_args()
    chosen = [name for name in EXPORTS if any(word in name for word in arguments.words or [""])]
    if not chosen:
        raise SystemExit(f"The exports are: {'; '.join(EXPORTS)}")
    torch.set_grad_enabled(False)
    for name in chosen:
        if not (path := arguments.folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.manual_seed(0)
            EXPORTS[name](draft := path.with_suffix(".part"))
            draft.rename(path)
        print(path, flush=True)


if __name__ == "__main__":
    main()
