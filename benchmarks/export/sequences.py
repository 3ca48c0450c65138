"""Networks for speech and text, with random weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from benchmarks.export.tracing import TRACED, export_with_random_weights, first_output


def whisper_encoder(path: Path) -> None:
    network = transformers.WhisperModel(transformers.WhisperConfig())  # Its defaults are tiny's.
    export_with_random_weights(first_output(network.encoder), torch.randn(1, 80, 3000), path)


def wav2vec2(path: Path) -> None:
    network = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config())  # Its defaults are base's.
    export_with_random_weights(first_output(network), torch.randn(1, 16000), path)


def hifigan(path: Path) -> None:
    """The vocoder in its size V2, on 128 frames."""
    config = transformers.SpeechT5HifiGanConfig(
        upsample_initial_channel=128,
        upsample_rates=[8, 8, 2, 2],
        upsample_kernel_sizes=[16, 16, 4, 4],
        normalize_before=False,
        initializer_range=0.05,
    )
    export_with_random_weights(transformers.SpeechT5HifiGan(config), torch.randn(1, 128, 80), path)


def bert(path: Path, tokens: int = 512, **sizes: int) -> None:
    config = transformers.BertConfig(max_position_embeddings=tokens, **sizes)
    network = transformers.BertModel(config, add_pooling_layer=False)
    export_with_random_weights(first_output(network), torch.randint(1000, (1, tokens)), path)


def t5_encoder(path: Path) -> None:
    network = transformers.T5EncoderModel(transformers.T5Config())  # Its defaults are small's.
    export_with_random_weights(first_output(network), torch.randint(1000, (1, 128)), path)


def _recurrent(first: Any, layers: Any, last: Any, example: Any, path: Path) -> None:
    network = nn.Sequential(first, first_output(layers), last)
    export_with_random_weights(network, example, path, **TRACED)


def gru_recogniser(path: Path) -> None:
    """A speech recogniser of three bidirectional layers, on 300 frames."""
    layers = nn.GRU(256, 256, 3, batch_first=True, bidirectional=True)
    letters = nn.Sequential(nn.Linear(512, 29), nn.LogSoftmax(-1))
    _recurrent(nn.Linear(80, 256), layers, letters, torch.randn(1, 300, 80), path)


def lstm_language_model(path: Path, words: int = 10000, width: int = 650) -> None:
    """Zaremba's medium model, on 4 sequences of 35 words."""
    parts = nn.Embedding(words, width), nn.LSTM(width, width, 2), nn.Linear(width, words)
    _recurrent(*parts, torch.randint(words, (35, 4)), path)
