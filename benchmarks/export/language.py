"""Trained language models, in the forms that people deploy."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks.export.tracing import TRACED, Function


def _decoder_step(network: Any, ids: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
    """The logits of some tokens, and each layer's keys and values with theirs appended."""
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys, values, layer)
    is_visible = torch.arange(past[0].shape[2] + ids.shape[1])[None] <= positions[0][:, None]
    mask = torch.where(is_visible, 0.0, -1e30)[None, None]
    result = network(ids, position_ids=positions, attention_mask=mask, past_key_values=cache)
    return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def decoder(repository: str, path: Path) -> None:
    network = transformers.AutoModelForCausalLM.from_pretrained(
        repository, attn_implementation="eager", dtype=torch.float32
    )
    config = network.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    cached = torch.randn(1, heads, 4, config.hidden_size // config.num_attention_heads)
    past = [f"past{n}" for n in range(2 * config.num_hidden_layers)]
    present = [name.replace("past", "present") for name in past]
    torch.onnx.export(
        Function(network, _decoder_step).eval(),
        (torch.ones(1, 3).long(), torch.arange(4, 7)[None], *(cached.clone() for _ in past)),
        path,
        **TRACED,
        input_names=["ids", "pos", *past],
        output_names=["logits", *present],
        dynamic_axes={
            **{name: {1: "n"} for name in ("ids", "pos", "logits")},
            **{name: {2: "past"} for name in past},
            **{name: {2: "total"} for name in present},
        },
    )


def decoder_in_int4(repository: str, path: Path) -> None:
    """What ONNX Runtime GenAI's builder writes, with the weights moved into the one file."""
    with tempfile.TemporaryDirectory() as folder:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", repository]
        places = ["-o", folder, "-c", str(Path(folder, "cache"))]
        options = ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
        subprocess.run([*builder, *places, *options], check=True)
        onnx.save(onnx.load(Path(folder, "model.onnx")), path, "protobuf")


def _minilm() -> Any:
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_in_float16(path: Path) -> None:
    onnx.save(convert_float_to_float16(_minilm(), keep_io_types=True), path, "protobuf")


def minilm_in_int4(path: Path) -> None:
    """Quantized as Transformers.js makes its `model_q4.onnx`."""
    quantizer = MatMulNBitsQuantizer(_minilm(), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path, "protobuf")


def minilm_optimised(path: Path) -> None:
    onnx.save(optimize_model(_minilm(), "bert", opt_level=0).model, path, "protobuf")
