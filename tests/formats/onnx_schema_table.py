"""Writes the source of `foveal.formats.onnx.schema_table` from the installed `onnx`."""

from pathlib import Path

from onnx import defs

HEADER = '''"""The schemas of ONNX's standard operators, by name and by the opset where each begins.

`python tests/formats/onnx_schema_table.py` generates this file from the `onnx` package.

A row has a mark for each input, `>`, a mark for each output, and then the attributes with their
types. The marks are `!` for required, `?` for optional, `*` for any number and `+` for at least
one. An empty row deprecates the operator.
"""

# ruff: noqa: E501
# fmt: off
'''


def marks(parameters):
    plain = {"Single": "!", "Optional": "?"}
    return "".join(plain.get(each.option.name) or "*+"[each.min_arity] for each in parameters)


def row(schema):
    attributes = [
        f"{name}:{each.type.name.lower()}{'!' * each.required}"
        for name, each in sorted(schema.attributes.items())
    ]
    tensors = f"{marks(schema.inputs)}>{marks(schema.outputs)}"
    return "" if schema.deprecated else " ".join([tensors, *attributes])


def source():
    table = {}
    standard = [each for each in defs.get_all_schemas_with_history() if not each.domain]
    for schema in sorted(standard, key=lambda each: (each.name, each.since_version)):
        rows = table.setdefault(schema.name, {})
        if [row(schema)] != list(rows.values())[-1:]:
            rows[schema.since_version] = row(schema)
    lines = [f"    {name!r}: {rows},\n".replace("'", '"') for name, rows in table.items()]
    newest = f"NEWEST_OPSET = {defs.onnx_opset_version()}"
    return f"{HEADER}\n{newest}\n\nSCHEMAS: dict[str, dict[int, str]] = {{\n{''.join(lines)}}}\n"


if __name__ == "__main__":
    (Path(__file__).parents[2] / "src/foveal/formats/onnx/schema_table.py").write_text(source())
