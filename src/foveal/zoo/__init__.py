"""Pretrained ImageNet classifiers, written by hand with `foveal.nn`.

Each takes a batch of 224 x 224 RGB images as float32 NHWC, normalised as `(pixels - MEAN) / STD`,
and gives a logit for each of the 1,000 `labels()`. Weights are downloaded on first use.
"""

from __future__ import annotations

import functools
import json
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from foveal.cache.keys import digest_of
from foveal.core.errors import ModelError
from foveal.core.types import TensorSpec
from foveal.runtime.api.model import Model
from foveal.runtime.api.opening import Opened, open_network
from foveal.runtime.options import OptionArguments, Options, current_options
from foveal.runtime.persist.program_cache import ProgramCache
from foveal.zoo.hub import fetch
from foveal.zoo.weights import Weights

if TYPE_CHECKING:  # A warm start imports nothing of the compiler.
    from foveal.graph.trace.network import Network

__all__ = ["MEAN", "NAMES", "STD", "labels", "mobilenet_v2", "network", "resnet18", "resnet50"]

MEAN = np.array([123.675, 116.28, 103.53], np.float32)
"""The mean of ImageNet's red, green and blue, on the pixels' own scale of 0 to 255."""

STD = np.array([58.395, 57.12, 57.375], np.float32)
"""Their standard deviation, on the same scale."""

_CATALOGUE = {
    "mobilenet_v2": ("mobilenet", "timm/mobilenetv2_100.ra_in1k"),
    "resnet18": ("resnet", "timm/resnet18.a1_in1k"),
    "resnet50": ("resnet", "timm/resnet50.a1_in1k"),
}
"""The module that has the function of each name, and the repository of its weights."""

NAMES = tuple(_CATALOGUE)

_IMAGES = TensorSpec("images", (None, 224, 224, 3), np.dtype(np.float32))
_LOGITS = TensorSpec("logits", (None, 1000), np.dtype(np.float32))


def mobilenet_v2(**options: Unpack[OptionArguments]) -> Model:
    """MobileNetV2, with 3.5 million weights. Takes the options of `foveal.load`."""
    return _model("mobilenet_v2", options)


def resnet18(**options: Unpack[OptionArguments]) -> Model:
    """ResNet-18, with 11.7 million weights. Takes the options of `foveal.load`."""
    return _model("resnet18", options)


def resnet50(**options: Unpack[OptionArguments]) -> Model:
    """ResNet-50, with 25.6 million weights. Takes the options of `foveal.load`."""
    return _model("resnet50", options)


def labels() -> list[str]:
    """The names of the 1,000 classes, in the order of the logits."""
    names = json.loads(fetch("microsoft/resnet-50", "config.json").read_bytes())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def network(name: str) -> Network:
    """One of `NAMES`, in the form that an importer gives a file."""
    return _network(name, Weights.read(_weights_file(name)))


def opened(name: str, options: Options) -> Opened:
    """The named network and its cache, from which a `Model` is made."""
    # The Hub's cache names a file by its contents, so these are the same if they are read later.
    file = _weights_file(name).resolve()
    identity = f"{name} {Weights.digest(file)}".encode()
    cache = ProgramCache.open(identity, options)
    return open_network(lambda: _network(name, Weights.read(file)), cache, digest_of(identity))


def _weights_file(name: str) -> Path:
    if name not in _CATALOGUE:
        raise ModelError(f"the zoo has no {name!r}; it has {', '.join(NAMES)}")
    return fetch(_CATALOGUE[name][1], "model.safetensors")


def _network(name: str, weights: Weights) -> Network:
    from foveal.graph.graph import Value
    from foveal.graph.trace.network import Layer, Network
    from foveal.graph.trace.traced import Traced

    forward = pkgutil.resolve_name(f"{__name__}.{_CATALOGUE[name][0]}:{name}")

    def build(images: Value) -> Value:
        logits: Traced = forward(Traced(images), weights)
        return logits.value

    whole = Layer(name, (_IMAGES.name,), (_LOGITS.name,), build)
    return Network({_IMAGES.name: _IMAGES}, [(_LOGITS.name, _LOGITS)], [whole])


def _model(name: str, given: OptionArguments) -> Model:
    return _load(name, current_options().updated(**given))


def _load(name: str, options: Options) -> Model:
    return Model(opened(name, options), options, functools.partial(_load, name))
