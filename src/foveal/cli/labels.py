"""Files that name a classifier's classes."""

from __future__ import annotations

import re
from pathlib import Path

from foveal.core.errors import InputError

_NUMBERED = re.compile(r"([0-9]{1,9})(?: ?[:,;] ?|[.)]? )(.+)")

_IMAGENET_CLASSES = 1000
_BACKGROUND = re.compile(r"background|dummy|unused|\?\?\?", re.IGNORECASE)
"""What label files call the class that TensorFlow's ImageNet models put before the 1,000."""


def read_labels(path: Path, classes: int) -> list[str]:
    """A name for each of a model's classes, from UTF-8 text with one on each line.

    Blank lines are skipped. Lines may all be numbered, from 0 or from 1, in any order.
    """
    try:
        return _labels(path.read_text(encoding="utf-8-sig"), classes)
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        cause = "is not UTF-8 text; save it as UTF-8"
    except InputError as error:
        cause = str(error)
    raise InputError(f"the label file {str(path)!r} {cause}")


def _labels(text: str, classes: int) -> list[str]:
    rows = [" ".join(row.split()) for row in text.rstrip().split("\n")]
    lines = {number: row for number, row in enumerate(rows, 1) if row}
    if names := _numbered_names(lines):
        return _fitted(names, classes)
    if len(lines) < len(rows) == classes and rows[0]:
        raise InputError(
            f"is blank at line {rows.index('') + 1}, which may stand for a class; "
            "name it or remove the line"
        )
    return _fitted(list(lines.values()), classes)


def _numbered_names(lines: dict[int, str]) -> list[str]:
    """The names in the order of their numbers; none unless every line has a number."""
    entries = sorted(
        (int(match[1]), line, match[2])
        for line, row in lines.items()
        if (match := _NUMBERED.fullmatch(row))
    )
    if not entries or len(entries) < len(lines):
        return []
    for expected, (number, line, _) in enumerate(entries, min(entries[0][0], 1)):
        if number != expected:
            raise InputError(
                f"has the number {number} at line {line}, where {expected} is due; "
                "number each class once, counting from 0"
            )
    return [name for *_, name in entries]


def _fitted(names: list[str], classes: int) -> list[str]:
    if len(names) == classes:
        return names
    if min(len(names), classes) == _IMAGENET_CLASSES:
        has_background = _BACKGROUND.search(names[0])
        if has_background and len(names) == classes + 1:
            return names[1:]
        if not has_background and len(names) + 1 == classes:
            return ["background", *names]
    raise InputError(f"has {len(names)} labels, but the model has {classes} classes")
