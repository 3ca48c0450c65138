"""Files that name a model's classes."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from foveal.cli.inputs.text_tensors import read_text
from foveal.cli.status import FlagError
from foveal.core.errors import InputError

_NUMBERED = re.compile(r'"?([0-9]{1,9})(?:(?:\.0)?"? ?([:,;]) ?|[.)]? )(.+)')
_QUANTITY = re.compile(r"[0-9]+(?: [^:,;]|[:,][0-9])")
"""The start of a name such as `20 km/h` or `4:3`, and also of a line such as `0 cat`."""
_PLURAL = re.compile(r"(?:e?s|e)$")
_CELL = re.compile(r'(?:"((?:[^"]|"")+)"|(.+?))[,;]*')
"""A name, as a spreadsheet may quote it and pad it with empty cells."""

_IMAGENET_CLASSES = 1000
_BACKGROUND = re.compile(r"background|dummy|unused|\?\?\?", re.IGNORECASE)
"""What label files call the class that TensorFlow's models put before the real ones."""


@dataclass(frozen=True)
class LabelFile:
    """The text of a label file: a name on each line that is not blank.

    All may be numbered, from 0 or 1, in any order.
    """

    text: str
    title: str
    """What messages call it."""

    @staticmethod
    def read(path: Path) -> LabelFile:
        title = f"the label file {str(path)!r}"
        with _faults_of(title):
            return LabelFile(read_text(path), title)

    def for_scores(self, classes: int | None) -> dict[int, str]:
        """A name for each of so many scores."""
        with _faults_of(self.title):
            names = list(self._names(classes, may_skip=False).values())
            return dict(enumerate(names if classes is None else _fitted(names, classes)))

    def for_objects(self, classes: int | None) -> dict[int, str]:
        """The names of a detector's classes, which leave out the background and may have gaps."""
        with _faults_of(self.title):
            names = self._names(classes, may_skip=True)
            count = max(names, default=-1) + 1
            if count != classes and is_background(names.get(0, "")):
                names, count = {n - 1: name for n, name in names.items() if n}, count - 1
            if classes not in (None, count):
                raise _mismatch(count, classes)
            return names

    def _names(self, classes: int | None, *, may_skip: bool) -> dict[int, str]:
        rows = [" ".join(row.split()) for row in self.text.rstrip().splitlines()]
        if classes and rows[classes : classes + 1] == [""] and all(rows[:classes]):
            warnings.warn(
                f"{self.title} goes on after its {classes} labels, at line {classes + 2}; "
                "the rest is passed over",
                stacklevel=1,
            )
            rows = rows[:classes]
        lines = {number: row for number, row in enumerate(rows, 1) if row}
        if names := _numbered_names(lines, classes, may_skip):
            return names
        if len(lines) < len(rows) and classes in (None, len(rows)) and rows[0]:
            raise InputError(
                f"is blank at line {rows.index('') + 1}, which may stand for a class; "
                "name it or remove the line"
            )
        return dict(enumerate(map(_bare, lines.values())))


def is_background(name: str) -> bool:
    return bool(_BACKGROUND.search(name))


@contextmanager
def _faults_of(title: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FlagError(f"{title} {error}") from None


def _numbered_names(lines: dict[int, str], classes: int | None, may_skip: bool) -> dict[int, str]:
    """The names by their numbers, counted from 0; none unless every line has a number."""
    matches = {n: _NUMBERED.fullmatch(_bare(row)) for n, row in lines.items() if row.strip(",;")}
    entries = sorted((int(match[1]), n, _bare(match[3])) for n, match in matches.items() if match)
    are_quantities = all(_QUANTITY.match(match[0]) for match in matches.values() if match)
    if not entries or len(entries) < len(matches):
        marked = sum(bool(match and match[2]) for match in matches.values())
        if 2 * marked > len(matches) and not are_quantities:
            line = next(n for n, match in matches.items() if not match)
            raise InputError(f"has no number at line {line}, unlike most; number or remove it")
        return {}
    numbers, _, names = zip(*entries, strict=True)
    has_line_per_class = classes == len(entries) or not may_skip
    if are_quantities and _are_parts_of_names(numbers, names, has_line_per_class):
        return {}
    due = first = min(numbers[0], 1)
    for number, line, _ in entries:
        if number < due or (number > due and not may_skip):
            raise InputError(
                f"has the number {number} at line {line}, where {due} is due; "
                "number each class once, counting from 0, as in `0: 20 km/h`"
            )
        due = number + 1
    return {number - first: name for number, _, name in entries}


def _are_parts_of_names(
    numbers: Sequence[int], rests: Sequence[str], has_line_per_class: bool
) -> bool:
    """Whether most names would be alike without their numbers, or these cannot be the classes'."""
    units = Counter(_PLURAL.sub("", rest.lower()) for rest in rests if not _is_placeholder(rest))
    if 2 * sum(count for count in units.values() if count > 1) > len(rests):
        return True
    # Numbers that are only a little out are more likely a slip.
    return has_line_per_class and (numbers[0] > 1 or numbers[-1] > 2 * len(numbers))


def _is_placeholder(name: str) -> bool:
    return is_background(name) or name.lower() == "n/a"


def _bare(name: str) -> str:
    """A name without a spreadsheet's quotes and empty cells."""
    cell = _CELL.fullmatch(name)
    return (cell[2] or cell[1].replace('""', '"')) if cell else name


def _fitted(names: list[str], classes: int) -> list[str]:
    """The names for so many classes. ImageNet's may gain or lose a background class to fit."""
    if len(names) == classes:
        return names
    if min(len(names), classes) == _IMAGENET_CLASSES:
        has_background = is_background(names[0])
        if has_background and len(names) == classes + 1:
            return names[1:]
        if not has_background and len(names) + 1 == classes:
            return ["background", *names]
    raise _mismatch(len(names), classes)


def _mismatch(labels: int, classes: int | None) -> InputError:
    return InputError(f"has {labels} labels, but the model has {classes} classes")
