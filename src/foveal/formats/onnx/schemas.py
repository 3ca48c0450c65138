"""The inputs, outputs and attributes that each opset allows a standard operator."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from foveal.formats.onnx.messages import VALUE_FIELDS, AttributeType, NodeProto
from foveal.formats.onnx.schema_table import SCHEMAS

if TYPE_CHECKING:
    from onnx import AttributeProto

_VALUE_FIELDS = frozenset(VALUE_FIELDS.values())


class Schema(NamedTuple):
    """One row of `SCHEMAS`, which explains the marks in `inputs` and `outputs`."""

    inputs: str
    outputs: str
    attributes: dict[str, AttributeType]
    required: list[str]

    def faults_in(self, node: NodeProto) -> Iterator[str]:
        """What is wrong with the node, in the words of a message."""
        yield from _faults_in_tensors("input", node.input, self.inputs)
        yield from _faults_in_tensors("output", node.output, self.outputs)
        seen = set()
        for attribute in node.attribute:
            if (name := attribute.name) in seen:
                yield f"it has attribute {name!r} twice"
            seen.add(name)
            if name in self.attributes:
                if not _holds(attribute, expected := self.attributes[name]):
                    yield f"its attribute {name!r} must be of type {expected.name.lower()}"
            elif not str(name).startswith("__"):
                yield f"the operator has no attribute {name!r}"
        yield from (f"it lacks attribute {name!r}" for name in self.required if name not in seen)


def _faults_in_tensors(role: str, names: Sequence[str], marks: str) -> Iterator[str]:
    fewest = len(marks.rstrip("?*"))
    if len(names) < fewest:
        yield f"its {role}s number {len(names)}, but must be at least {fewest}"
    if len(names) > len(marks) and not marks.endswith(("*", "+")):
        yield f"its {role}s number {len(names)}, but must be at most {len(marks)}"
    for number, (name, mark) in enumerate(zip(names, marks, strict=False)):
        if mark == "!" and not name:
            yield f"its {role} {number} is absent"


def _holds(attribute: AttributeProto, expected: AttributeType) -> bool:
    """Whether an attribute states the expected type, and has no value of another."""
    filled = _VALUE_FIELDS.intersection(field.name for field, _ in attribute.ListFields())
    return int(attribute.type) == expected and filled <= {VALUE_FIELDS[expected]}


def find_schema(operator: str, opset: int) -> Schema | None:
    """An operator's schema, or `None` if the opset has not got it yet or has deprecated it."""
    rows = SCHEMAS.get(operator, {})
    row = rows.get(max((since for since in rows if since <= opset), default=0))
    return _parsed(row) if row else None


@functools.cache
def _parsed(row: str) -> Schema:
    tensors, *entries = row.split()
    inputs, outputs = tensors.split(">")
    pairs = [entry.split(":") for entry in entries]
    attributes = {name: AttributeType[kind.rstrip("!").upper()] for name, kind in pairs}
    return Schema(inputs, outputs, attributes, [name for name, kind in pairs if "!" in kind])
