"""Records: the tables of one run of a suite, and what they were measured on, as a JSON file."""

from __future__ import annotations

import argparse
import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import foveal as fv
from benchmarks.report import Listing, Row, Table

_PATH_OPTIONS = ("--record", "--exports", "--shared")
_SETTINGS = ("FOVEAL_CPU_TARGET", "FOVEAL_INLINE_PTX")
"""The variables that change which kernels are timed."""

_LINE_WIDTH = 200


@dataclass(frozen=True)
class Record:
    """One run of a suite."""

    command: str
    machine: str
    versions: dict[str, str]
    """The rivals' versions, by their names."""
    tables: dict[str, Table]

    def write(self, path: Path) -> None:
        tables = {title: _as_data(table) for title, table in self.tables.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_as_json(vars(self) | {"tables": tables}) + "\n", "utf-8")

    @staticmethod
    def read(path: Path) -> Record:
        data = json.loads(path.read_text("utf-8"))
        tables = {title: _from_data(table) for title, table in data.pop("tables").items()}
        return Record(**data, tables=tables)


def declare_record(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--record", type=Path, metavar="FILE", help="write the results here too")


def portable_command(module: str, arguments: Sequence[str]) -> str:
    """The command line that repeats a run, without the paths of this machine."""
    words, given = ["python", "-m", module], iter(arguments)
    for word in given:
        if word in _PATH_OPTIONS:
            next(given)
        elif word.partition("=")[0] not in _PATH_OPTIONS:
            words.append(Path(word).name if Path(word).is_file() else word)
    settings = [f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ]
    return shlex.join([*settings, *words])


def device_of(backend: str) -> str:
    """A back end's own description of what it runs on."""
    plan = fv.jit(fv.nn.relu, backends=backend, fallback=False).explain(np.ones(1, np.float32))
    return plan.kernels[0].device


def _as_data(table: Table) -> dict[str, Any]:
    if isinstance(table, Listing):
        return table._asdict()
    rows = [
        {
            "case": row.case,
            "threads": row.threads,
            "seconds": {name: float(f"{each:.4g}") for name, each in row.seconds.items()},
        }
        | ({"details": row.details} if row.details else {})
        for row in table
    ]
    notes = [*dict.fromkeys(note for row in table for note in row.notes)]
    return {"own": table[0].own, "rivals": table[0].rivals, "notes": notes, "rows": rows}


def _from_data(data: dict[str, Any]) -> Table:
    if "cells" in data:
        return Listing(**data)
    return [
        Row(**row, own=data["own"], rivals=data["rivals"], notes=data["notes"])
        for row in data["rows"]
    ]


def _as_json(value: Any, indent: str = "") -> str:
    """JSON in which whatever fits on a line takes one, so that a diff shows a row at a time."""
    line, inner = json.dumps(value), indent + "  "
    if len(line) <= _LINE_WIDTH or not isinstance(value, dict | list):
        return line
    if isinstance(value, dict):
        items = [
            f"{inner}{json.dumps(key)}: {_as_json(each, inner)}" for key, each in value.items()
        ]
    else:
        items = [inner + _as_json(each, inner) for each in value]
    return "\n".join([line[0], ",\n".join(items), indent + line[-1]])
