"""`Finding`, and the `Evidence` that one is recognised from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from foveal.cli.inputs.image_input import ImageInput
from foveal.cli.inputs.model_info import ModelInfo, Names
from foveal.cli.running.flags import ViewFlags
from foveal.core.dtypes import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_ROUNDING = 1e-3
"""How far rounding may take a probability beyond 0 or 1."""
_USUAL_LEAST_SCORE = 0.5


class Finding(Protocol):
    """What the outputs of one run say, in each form that it is shown in."""

    def lines(self) -> list[str]:
        """The report on a lone input."""

    def brief(self) -> str:
        """The line for one file or frame among many."""

    def record(self) -> dict[str, Any]:
        """The fields of its JSON line."""

    def draw(self, picture: Image) -> None: ...


@dataclass(frozen=True)
class Evidence:
    """What a finding is recognised from. Where the view is named, less of it is asked for."""

    outputs: Mapping[str, Array]
    """Real values for one item of a batch, in the file's order."""
    image: ImageInput | None
    size: tuple[int, int]
    """The width and height of the picture, else of the image input, else ones."""
    info: ModelInfo
    viewing: ViewFlags

    def least_score(self, output: str) -> float:
        """The least score of a result: from the flag, the metadata, or the default."""
        choices = self.viewing.least_score, self.info.about_output(output).least_score
        return next((score for score in choices if score is not None), _USUAL_LEAST_SCORE)


def are_probabilities(scores: Array) -> bool:
    return bool(scores.size and scores.min() >= -_ROUNDING and scores.max() <= 1 + _ROUNDING)


@dataclass(frozen=True)
class Category:
    """A class of a model, with its label if that is known."""

    number: int
    label: str | None

    @staticmethod
    def of(number: int, names: Names) -> Category:
        return Category(int(number), names.get(int(number)))

    def row(self, share: float, digits: int) -> str:
        return f"{share:6.1%}  class {self.number:<{digits}}  {self.label or ''}".rstrip()

    def caption(self, share: float) -> str:
        """The class and its share in short. Of ImageNet's synonyms, the first will do."""
        name = self.label.partition(",")[0] if self.label else f"class {self.number}"
        return f"{name} {share:.0%}"

    def record(self) -> dict[str, Any]:
        return {"class": self.number, "label": self.label}
