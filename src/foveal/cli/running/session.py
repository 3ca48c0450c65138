"""A loaded model, with all that the flags say about its inputs and outputs."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np

from foveal.cli.addresses import locate
from foveal.cli.flags import LoadFlags, listed
from foveal.cli.inputs.codes import real_values
from foveal.cli.inputs.file_kinds import FileKind
from foveal.cli.inputs.image_input import ImageInput
from foveal.cli.inputs.labels import LabelFile
from foveal.cli.inputs.model_info import ModelInfo
from foveal.cli.inputs.normalisation import Normalisation
from foveal.cli.inputs.reading import UnfittedImage, read_inputs, with_shapes
from foveal.cli.running.findings.classes import Classes
from foveal.cli.running.findings.evidence import Evidence, Finding
from foveal.cli.running.findings.objects import Objects
from foveal.cli.running.findings.segments import Segmentation
from foveal.cli.running.findings.tensors import RawOutputs, type_of
from foveal.cli.running.flags import InputFlags, OutputView, ViewFlags
from foveal.cli.status import FlagError
from foveal.core.dtypes import Array
from foveal.core.types import TensorSpec
from foveal.tools.turns import timed

Sample: TypeAlias = Mapping[str, Array | UnfittedImage]
"""What one run takes, by the names of the inputs."""

_RECOGNISERS: dict[OutputView, Callable[[Evidence], Finding | None]] = {
    OutputView.CLASSES: Classes.of,
    OutputView.OBJECTS: Objects.of,
    OutputView.SEGMENTS: Segmentation.of,
}


@dataclass(frozen=True)
class SessionRequest:
    """All that a session is made from, here or on another machine."""

    address: str
    loading: LoadFlags
    shapes: Sequence[str] | None = None
    feeding: InputFlags = field(default_factory=InputFlags)
    viewing: ViewFlags = field(default_factory=ViewFlags)


@dataclass(frozen=True)
class Setup:
    """What a session found out from its first sample."""

    inputs: list[str]
    operators: Counter[tuple[str, str]]
    """How many run on each back end and device."""
    compile_seconds: float
    first_run_seconds: float
    """The time of the first run, in which some OpenCL drivers finish compiling."""


@dataclass(frozen=True)
class RunResult:
    """The outputs of one run, what they say, and its time."""

    finding: Finding
    outputs: dict[str, Array]
    """The outputs that were asked for, in the order and the form asked for."""
    seconds: float
    setup: Setup


class ModelSession:
    """A loaded model, with the flags that say how its inputs are read and its outputs shown."""

    def __init__(self, request: SessionRequest) -> None:
        feeding, viewing = request.feeding, request.viewing
        normalisation = Normalisation.from_flags(feeding.mean, feeding.scale)
        labels = LabelFile.read(viewing.labels) if viewing.labels else None
        self.request, self.model = request, request.loading.load(request.address)
        self.inputs = with_shapes(_inputs_in_order(self.model.inputs, feeding), request.shapes)
        self.outputs = _chosen("output", self.model.outputs, viewing.output_names)
        self._info = ModelInfo(locate(request.address), self.model, normalisation, labels)
        self._setup: Setup | None = None
        self._crops = True
        self._compiled_for: list[tuple[int, ...]] = []

    def read(self, files: Sequence[Path], usual_kind: FileKind = FileKind.IMAGE) -> Sample:
        quantize = self.request.feeding.quantize
        given = read_inputs(files, self.inputs, quantize=quantize, usual_kind=usual_kind)
        return {spec.name: each for spec, each in zip(self.inputs, given, strict=True)}

    def tensors_for(self, sample: Sample) -> list[Array]:
        """The tensors of a sample, in the model's order."""
        return [self._tensor(spec.name, sample[spec.name]) for spec in self.model.inputs]

    def run(self, sample: Sample) -> RunResult:
        """Runs and times a sample, after a warm-up. The model's state carries on from the last."""
        self._setup = self._setup or self._warm_up(sample)
        tensors = self.tensors_for(sample)
        self._compile(tensors)
        results, seconds = timed(lambda: self._evaluate(tensors))
        shown = self._shown(results)
        return RunResult(self._finding(sample, results), shown, seconds, self._setup)

    def _warm_up(self, sample: Sample) -> Setup:
        tensors = self.tensors_for(sample)
        _, compile_seconds = timed(lambda: self._compile(tensors))
        results, first_run_seconds = timed(lambda: self._evaluate(tensors))
        self.model.reset_state()
        # Only a classifier can do without the picture's edges.
        self._crops = len(results) == 1 and all(r.squeeze().ndim <= 1 for r in results.values())
        return Setup(
            [self._description(name, given) for name, given in sample.items()],
            self.model.shares(*tensors),
            compile_seconds,
            first_run_seconds,
        )

    def _compile(self, tensors: list[Array]) -> None:
        if (shapes := [tensor.shape for tensor in tensors]) != self._compiled_for:
            self.model.compile(*tensors, any_shape=True)
            self._compiled_for = shapes

    def _evaluate(self, tensors: list[Array]) -> dict[str, Array]:
        results = self.model.run(
            {s.name: t for s, t in zip(self.model.inputs, tensors, strict=True)}
        )
        chosen = {spec.name for spec in self.outputs}
        return {name: result for name, result in results.items() if name in chosen}

    def _spec(self, name: str) -> TensorSpec:
        return next(spec for spec in self.inputs if spec.name == name)

    def _tensor(self, name: str, given: Array | UnfittedImage) -> Array:
        if not isinstance(given, UnfittedImage):
            return given
        image = ImageInput(self._spec(name))
        return image.tensor_for(given.rgb, self._info.normalisation(name, image), crop=self._crops)

    def _description(self, name: str, given: Array | UnfittedImage) -> str:
        if not isinstance(given, UnfittedImage):
            return f"{name}, {type_of(given)}"
        image = ImageInput(self._spec(name))
        return f"{image}, as {self._info.normalisation(name, image)}"

    def _shown(self, results: Mapping[str, Array]) -> dict[str, Array]:
        if self.request.viewing.dequantize:
            return {spec.name: real_values(results[spec.name], spec) for spec in self.outputs}
        return {spec.name: results[spec.name] for spec in self.outputs}

    def _finding(self, sample: Sample, results: Mapping[str, Array]) -> Finding:
        view = self.request.viewing.view
        if view in (None, *_RECOGNISERS) and (evidence := self._evidence(sample, results)):
            for kind, recognise in _RECOGNISERS.items():
                if view in (None, kind) and (finding := recognise(evidence)):
                    return finding
        if view in _RECOGNISERS:
            types = ", ".join(f"{name!r} is {type_of(result)}" for name, result in results.items())
            raise FlagError(f"the outputs are not the {view} of one input: {types}")
        return RawOutputs(self._shown(results), in_full=view is OutputView.VALUES)

    def _evidence(self, sample: Sample, results: Mapping[str, Array]) -> Evidence | None:
        """What findings are recognised from, or `None` for a batch of different items."""
        specs = {spec.name: spec for spec in self.outputs}
        outputs = {name: real_values(result, specs[name]) for name, result in results.items()}
        image, size = None, (1, 1)
        if picture := picture_in(sample):
            image, (height, width, _) = ImageInput(self.inputs[0]), picture.rgb.shape
            size, filled = (width, height), (image.batch,)
            outputs = {n: o[:1] if o.shape[:1] == filled else o for n, o in outputs.items()}
        elif isinstance(first := next(iter(sample.values()), None), np.ndarray):
            shape = first.shape
            if len(shape) > 1 and shape[0] > 1:
                return None
            if image := ImageInput.of(dataclasses.replace(self.inputs[0], shape=shape)):
                size = image.width, image.height
        return Evidence(outputs, image, size, self._info, self.request.viewing)


def picture_in(sample: Sample) -> UnfittedImage | None:
    """The picture that findings refer to, which is that of the first input, if it has one."""
    first = next(iter(sample.values()), None)
    return first if isinstance(first, UnfittedImage) else None


def _inputs_in_order(specs: list[TensorSpec], feeding: InputFlags) -> list[TensorSpec]:
    ordered = _chosen("input", specs, feeding.input_names)
    if len(ordered) != len(specs):
        raise FlagError(f"-i must name all the inputs: {[spec.name for spec in specs]}")
    return ordered


def _chosen(role: str, specs: list[TensorSpec], flag: list[str] | None) -> list[TensorSpec]:
    by_name = {spec.name: spec for spec in specs}
    for name in (names := listed(flag)):
        if name not in by_name:
            raise FlagError(f"the model has no {role} {name!r}; its {role}s are {list(by_name)}")
        if names.count(name) > 1:
            raise FlagError(f"the {role} {name!r} is named twice")
    return [by_name[name] for name in names or by_name]
