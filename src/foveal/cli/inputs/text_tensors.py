"""Tensors as lists of numbers in text, which is how Arm NN's ExecuteNetwork has them."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np

from foveal.cli.inputs.array_files import converted
from foveal.core.dtypes import Array, as_dtype
from foveal.core.errors import InputError
from foveal.core.types import TensorSpec

_WORD = re.compile(r'[^\s,;\[\]"]+')
_INDEX = re.compile(r"\s*(?:(\d{1,9}) ?:|\[(\d{1,9})\]:?(?=\s+[^\s\[]))")
_COMMENT = re.compile(r"#(?![A-Z/]+[!?0]|N/A).*")
"""A spreadsheet's errors, such as #N/A, are not comments."""
_EMPTY_CELL = re.compile(r'(?:^|[,;])\s*(?:"")?[,;]\s*"?[^\s,;"]|^\s*""\s*$')
_SEPARATOR = re.compile(r"[,;]")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2}[\xa0\u2009\u202f]\d{3}(?!\d)")
_DECIMAL_COMMA = re.compile(r'\d,\d+[;\t ]+-?\d|\d[;\t ]+-?\d+,\d|"-?\d+,\d')
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_LONE_NUMBER = re.compile(
    rf"\s*(?:[-+]?(?:[\d.]+|\d+(?:\.\d{{3}})*,\d+)(?:[eE][-+]?\d+)?|{_GROUPED.pattern})[\s;]*"
)
"""A line that may be one number, with a decimal comma or with commas between its thousands."""
_NOT_A_LIST = re.compile(r"-0,|\d,0\d")


def as_text(name: str, values: Array) -> str:
    """A tensor as one line. Each float has the fewest digits that read back as itself."""
    flat = (values.view(np.uint8) if values.dtype.kind == "b" else values).ravel()
    return f"{name}: {' '.join(map(str, flat))}"


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, with or without a byte-order mark, and with any line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text; save it as UTF-8") from None


def tensor_in(text: str, spec: TensorSpec, *, quantize: bool) -> Array:
    """The tensor that a text lists in row-major order. An open extent follows from the count."""
    if text.count(": ") == 1 and "\n" not in text.strip():
        text = text.partition(": ")[2]  # The name that `as_text` puts first.
    text = text.replace("\N{MINUS SIGN}", "-")
    lines = {n: _COMMENT.sub("", line) for n, line in enumerate(text.split("\n"), 1)}
    lines = {n: line for n, line in lines.items() if _WORD.search(line) or _EMPTY_CELL.match(line)}
    unmarked = _without_indices(lines)
    table = [_numbers(n, line) for n, line in (unmarked or lines).items()]
    _refuse_empty_last_cells(unmarked or lines)
    _refuse_column_with_commas(unmarked or lines, spec, is_real=quantize or spec.dtype.kind == "f")
    if not unmarked and _counts_rows(table) and _is_index(table, spec):
        table = [row[1:] for row in table]
    numbers = [number for row in table for number in row]
    shape = _shape_for(len(numbers), spec)
    values = np.array(numbers, spec.dtype if _fit_integers(numbers, spec) else np.float64)
    return converted(values.reshape(shape), spec, quantize=quantize)


def _fit_integers(numbers: list[float], spec: TensorSpec) -> bool:
    """Whether the input's integer type holds them all, so that float64 need not round them."""
    if spec.dtype.kind not in "iu":
        return False
    least, most = as_dtype(spec.dtype).limits
    return all(least <= number <= most and number == int(number) for number in numbers)


def _without_indices(lines: dict[int, str]) -> dict[int, str]:
    """What follows the `0:` or `[0]` of each line; nothing, unless all have one."""
    marks = {n: mark for n, line in lines.items() if (mark := _INDEX.match(line))}
    if not marks or len(marks) < len(lines):
        return {}
    indices = {n: int(mark[1] or mark[2]) for n, mark in marks.items()}
    for due, (n, index) in enumerate(indices.items(), min(1, *indices.values())):
        if index != due:
            raise InputError(f"has the index {index} at line {n}, where {due} is due")
    return {n: lines[n][mark.end() :] for n, mark in marks.items()}


def _numbers(line_number: int, line: str) -> list[float]:
    if comma := _DECIMAL_COMMA.search(line):
        raise _comma_within(comma[0], line_number)
    if spaced := _SPACED_THOUSANDS.search(line):
        raise InputError(
            f"seems to have a space within a number at line {line_number}, near {spaced[0]!r}; "
            "write 1234.5, with no separators"
        )
    if _EMPTY_CELL.search(line):
        raise InputError(f"has an empty cell at line {line_number}")
    numbers: list[float] = []
    for word in _WORD.findall(line):
        try:
            # A float would round a long integer.
            is_whole = len(word) <= 20 and word.lstrip("-").isdecimal()
            numbers.append(int(word) if is_whole else float(word))
        except ValueError:
            raise InputError(f"has {word!r:.40} at line {line_number}, not a number") from None
    return numbers


def _refuse_empty_last_cells(lines: dict[int, str]) -> None:
    """Raises if some rows of a table lack their last cell. Otherwise a separator may end a line."""
    rows = {n: _SEPARATOR.split(line) for n, line in lines.items()}
    gaps = [n for n, cells in rows.items() if not _WORD.search(cells[-1])]
    if 0 < len(gaps) < len(rows) and len(set(map(len, rows.values()))) == 1:
        raise InputError(f"has an empty cell at line {gaps[0]}")


def _refuse_column_with_commas(lines: dict[int, str], spec: TensorSpec, *, is_real: bool) -> None:
    """Raises if lines such as `1,5` may be one number each, rather than rows of a table."""
    listed = {n: line.strip() for n, line in lines.items() if "," in line}
    if not (listed and all(map(_LONE_NUMBER.fullmatch, lines.values()))):
        return
    for n, line in listed.items():
        if _NOT_A_LIST.search(line):
            raise _comma_within(line, n)
    widths = {line.count(",") + 1 for line in lines.values()}
    has_such_rows = widths == set(spec.shape[-1:]) or (len(lines) == 1 and None in spec.shape)
    may_be_numbers = is_real or all(map(_GROUPED.fullmatch, listed.values()))
    if may_be_numbers and _holds(spec, len(lines)) and not has_such_rows:
        n, line = next(iter(listed.items()))
        raise _comma_within(line, n, "; or if these are columns, put a space after each comma")


def _comma_within(number: str, line_number: int, advice: str = "") -> InputError:
    return InputError(
        f"seems to have a comma within a number at line {line_number}, near {number!r:.40}; "
        f"write 1234.5, with a point and no separators{advice}"
    )


def _counts_rows(table: list[list[float]]) -> bool:
    """Whether the first column runs up from 0 or 1, with something beside it."""
    if len(table) < 2 or table[0][0] not in (0, 1):
        return False
    return all(row[0] == n and len(row) > 1 for n, row in enumerate(table, int(table[0][0])))


def _is_index(table: list[list[float]], spec: TensorSpec) -> bool:
    """Whether a first column that counts rows is an index: only if the input has no room for it."""
    count = sum(map(len, table))
    if not _holds(spec, count - len(table)):
        return False
    if _holds(spec, count):
        raise InputError(
            "has a first column that may be row numbers or data; give the shape with --shape"
        )
    return True


def _holds(spec: TensorSpec, count: int) -> bool:
    """Whether the input can have so many elements."""
    fixed = math.prod(extent for extent in spec.shape if extent is not None)
    return count > 0 and fixed > 0 and count % fixed == 0 if None in spec.shape else count == fixed


def _shape_for(count: int, spec: TensorSpec) -> list[int]:
    shape = [-1 if extent is None else extent for extent in spec.shape]
    if shape.count(-1) > 1 and shape[0] == -1:
        shape[0] = 1
    if shape.count(-1) > 1:
        raise InputError(f"does not show the shape of {spec.name!r}, {spec}; give its --shape")
    if not _holds(spec, count):
        if not count:
            raise InputError("has no numbers")
        size = f"{'a multiple of ' * (-1 in shape)}{abs(math.prod(shape)):,}"
        raise InputError(f"has {count:,} numbers, but input {spec.name!r}, {spec}, takes {size}")
    return shape
