"""Exports the benchmarks' networks from PyTorch to ONNX.

It needs torch, torchvision, timm, transformers, onnx and onnxscript, and imports nothing of Foveal,
so those can stay in an environment of their own.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # Read once, on import.

import timm
import torch
import transformers

_OPSET_OF_DECODERS = 17


class _Function(torch.nn.Module):  # type: ignore[misc]
    """A module whose forward pass is `function(network, *inputs)`."""

    def __init__(self, network: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.network, *inputs)


def _export(network: Any, example: Any, path: Path, **options: Any) -> None:
    options |= {"input_names": ["x"], "external_data": False, "verbose": False}
    torch.onnx.export(network.eval(), (example,), path, **options)


def _export_with_random_weights(network: Any, example: Any, path: Path, **options: Any) -> None:
    """Exports a network in which every layer bears on the result, so that checking it means much.

    A new network's biases are zero and many of its scales nearly so, which an exporter would drop.
    """
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1:
            parameter.uniform_(*((-0.1, 0.1) if name.endswith("bias") else (0.2, 0.6)))
    norms = [each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    network.eval()
    for norm in norms:
        norm.train().momentum = 1
    if norms:
        network(example)  # Fits their statistics, so that no layer's values die away.
    _export(network, example, path, **options)


def _pretrained_classifier(name: str, path: Path) -> None:
    _export(timm.create_model(name, pretrained=True), torch.rand(1, 3, 224, 224), path)


def _classifier(name: str, path: Path, batch: int = 1, **options: Any) -> None:
    example = torch.randn(batch, 3, 224, 224)
    _export_with_random_weights(timm.create_model(name), example, path, **options)


def _unet(path: Path, widths: tuple[int, ...] = (32, 64, 128, 256, 512), classes: int = 2) -> None:
    nn = torch.nn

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
    network = _Function(nn.ModuleDict(parts), forward)
    _export_with_random_weights(network, torch.randn(1, 3, 256, 256), path)


def _first_output(network: Any) -> Any:
    return _Function(network, lambda network, x: network(x)[0])


def _segformer(path: Path) -> None:
    config = transformers.SegformerConfig(num_labels=150)  # Its defaults are B0's.
    network = transformers.SegformerForSemanticSegmentation(config)
    _export_with_random_weights(_first_output(network), torch.randn(1, 3, 512, 512), path)


def _whisper_encoder(path: Path) -> None:
    network = transformers.WhisperModel(transformers.WhisperConfig())  # Its defaults are tiny's.
    _export_with_random_weights(_first_output(network.encoder), torch.randn(1, 80, 3000), path)


def _bert(path: Path) -> None:
    network = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    _export_with_random_weights(_first_output(network), torch.randint(1000, (1, 512)), path)


def _decoder_step(network: Any, ids: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
    """The logits of some tokens, and each layer's keys and values with theirs appended."""
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys, values, layer)
    is_visible = torch.arange(past[0].shape[2] + ids.shape[1])[None] <= positions[0][:, None]
    mask = torch.where(is_visible, 0.0, -1e30)[None, None]
    result = network(ids, position_ids=positions, attention_mask=mask, past_key_values=cache)
    return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def _decoder(repository: str, path: Path) -> None:
    network = transformers.AutoModelForCausalLM.from_pretrained(
        repository, attn_implementation="eager", dtype=torch.float32
    )
    config = network.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    cached = torch.randn(1, heads, 4, config.hidden_size // config.num_attention_heads)
    past = [f"past{n}" for n in range(2 * config.num_hidden_layers)]
    present = [name.replace("past", "present") for name in past]
    torch.onnx.export(
        _Function(network, _decoder_step).eval(),
        (torch.ones(1, 3).long(), torch.arange(4, 7)[None], *(cached.clone() for _ in past)),
        path,
        dynamo=False,
        opset_version=_OPSET_OF_DECODERS,
        input_names=["ids", "pos", *past],
        output_names=["logits", *present],
        dynamic_axes={
            **{name: {1: "n"} for name in ("ids", "pos", "logits")},
            **{name: {2: "past"} for name in past},
            **{name: {2: "total"} for name in present},
        },
    )


_SWIN = "swin_tiny_patch4_window7_224"

EXPORTS: dict[str, Callable[[Path], None]] = {
    "mobilenetv2_100.onnx": partial(_pretrained_classifier, "mobilenetv2_100.ra_in1k"),
    "resnet18.onnx": partial(_pretrained_classifier, "resnet18.a1_in1k"),
    "resnet50.onnx": partial(_pretrained_classifier, "resnet50.a1_in1k"),
    "swin.onnx": partial(_classifier, _SWIN, batch=2, dynamic_shapes=({0: "batch"},)),
    "distilgpt2.onnx": partial(_decoder, "distilbert/distilgpt2"),
    "smollm2.onnx": partial(_decoder, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "untuned/regnety_016.onnx": partial(_classifier, "regnety_016"),
    "untuned/densenet121.onnx": partial(_classifier, "densenet121"),
    "untuned/efficientnet_b0.onnx": partial(_classifier, "efficientnet_b0"),
    "untuned/convnext_tiny.onnx": partial(_classifier, "convnext_tiny"),
    "untuned/vit_small.onnx": partial(_classifier, "vit_small_patch16_224"),
    "untuned/swin_tiny.onnx": partial(_classifier, _SWIN),
    "untuned/unet.onnx": _unet,
    "untuned/segformer_b0.onnx": _segformer,
    "untuned/whisper_tiny_encoder.onnx": _whisper_encoder,
    "untuned/bert_base.onnx": _bert,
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
