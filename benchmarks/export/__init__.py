"""Exports the benchmarks' networks from PyTorch to ONNX.

It needs torch, torchvision, timm, transformers, onnx, onnxscript and onnxruntime-genai, and imports
nothing of Foveal, so those can stay in an environment of their own.
"""

import os

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")  # Read on import.
