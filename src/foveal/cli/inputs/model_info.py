"""What is known of a model beyond its tensors: from flags, else its metadata or the zoo."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import foveal as fv
from foveal import zoo
from foveal.cli.inputs.image_input import ImageInput
from foveal.cli.inputs.labels import LabelFile
from foveal.cli.inputs.normalisation import IMAGENET, Normalisation
from foveal.cli.status import FlagError
from foveal.formats.metadata import Metadata, TensorMetadata
from foveal.formats.models import detector_class_count, read_metadata
from foveal.runtime.persist.program_cache import ProgramCache, remembered

Names: TypeAlias = Mapping[int, str]


class ModelInfo:
    """A model's normalisation and class names, from the best source that has them."""

    def __init__(
        self,
        source: Path | str,
        model: fv.Model,
        normalisation: Normalisation | None = None,
        labels: LabelFile | None = None,
    ) -> None:
        """Takes `source` as `locate` gives it, and what the flags say, which comes first."""
        self._file = source if isinstance(source, Path) else None
        self._is_in_zoo = source in zoo.NAMES
        self._model, self._normalisation, self._labels = model, normalisation, labels
        self._names: dict[object, Names] = {}

    def normalisation(self, name: str, image: ImageInput) -> Normalisation:
        if self._normalisation or self._is_in_zoo:
            return self._normalisation or IMAGENET
        stated = self._about(name, self._model.inputs, self._metadata.inputs)
        is_sound = all(map(math.isfinite, stated.mean + stated.std)) and all(stated.std)
        if is_sound and {len(stated.mean), len(stated.std)} <= {1, image.channels}:
            return image.normalisation_for(Normalisation(stated.mean, stated.std))
        if stated.mean or stated.std:
            _pass_over(f"the metadata's normalisation does not fit input {name!r}")
        return image.usual_normalisation

    def about_output(self, name: str) -> TensorMetadata:
        return self._about(name, self._model.outputs, self._metadata.outputs)

    def has_labels(self, output: str) -> bool:
        return bool(self._labels or self.about_output(output).labels)

    def score_names(self, output: str, classes: int | None) -> Names:
        """The names of the classes, for an output with a score for each."""
        return self._fitted(output, classes, lambda labels: labels.for_scores(classes))

    def object_names(self, output: str, classes: int | None = None) -> Names:
        """The names of a detector's classes. By default, it has as many as its file states."""
        return self._fitted(
            output, classes, lambda labels: labels.for_objects(classes or self._detector_classes)
        )

    def _fitted(self, output: str, classes: int | None, fit: Callable[[LabelFile], Names]) -> Names:
        if (key := (output, classes)) not in self._names:
            self._names[key] = fit(self._labels) if self._labels else self._own_names(output, fit)
        return self._names[key]

    def _own_names(self, output: str, fit: Callable[[LabelFile], Names]) -> Names:
        """The names from the zoo or the metadata.

        Users cannot mend those, so a fault only warns.
        """
        if self._is_in_zoo:
            return dict(enumerate(zoo.labels()))
        if packed := self.about_output(output).labels:
            text = packed.decode("utf-8-sig", "replace")
            try:
                return fit(LabelFile(text, "the metadata's label file"))
            except FlagError as error:
                _pass_over(error)
        return {}

    @cached_property
    def _metadata(self) -> Metadata:
        try:
            ends = self._from_the_file(_plain_metadata) or ()
        except fv.ModelError as error:
            _pass_over(error)
            return Metadata()
        return Metadata(*(tuple(_tensor_metadata(*each) for each in end) for end in ends))

    @cached_property
    def _detector_classes(self) -> int | None:
        count: int | None = self._from_the_file(detector_class_count)
        return count

    def _from_the_file(self, read: Callable[[bytes], object]) -> Any:
        """What `read` finds in the file. It is cached, as reading imports the compiler."""
        if not self._opened:
            return None
        content, cache = self._opened
        return remembered(cache, read.__name__, lambda: read(content))

    @cached_property
    def _opened(self) -> tuple[bytes, ProgramCache | None] | None:
        """The file's bytes and their cache. The model's own may be of a file since replaced."""
        content = self._file.read_bytes() if self._file else None
        return (content, ProgramCache.open(content, self._model.options)) if content else None

    @staticmethod
    def _about(
        name: str, specs: list[fv.TensorSpec], stated: tuple[TensorMetadata, ...]
    ) -> TensorMetadata:
        names = [spec.name for spec in specs]
        return stated[names.index(name)] if len(stated) == len(names) else TensorMetadata()


def _plain_metadata(content: bytes) -> object:
    def plain(about: TensorMetadata) -> object:
        labels = np.frombuffer(about.labels or b"", np.uint8)
        return about.name, about.mean, about.std, about.least_score, labels

    metadata = read_metadata(content)
    return [list(map(plain, end)) for end in (metadata.inputs, metadata.outputs)]


def _tensor_metadata(name: str, mean: Any, std: Any, least: Any, labels: Any) -> TensorMetadata:
    return TensorMetadata(name, tuple(mean), tuple(std), least, labels.tobytes() or None)


def _pass_over(fault: object) -> None:
    warnings.warn(f"{fault}; it is passed over", stacklevel=1)
