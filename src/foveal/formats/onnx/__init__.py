"""The ONNX importer: a reader, and converters in a file per family.

Start at `importer.py`, which makes a layer of each node. `reader.py` reads tensors and attributes,
with `messages.py`, `wire.py` and `external.py` beneath it, and checks nodes by `schemas.py`.
`families.py` lists the files of converters, of which `elementwise.py` is the simplest. An operator
without a converter is imported as its body, if the model (`functions.py`) or the standard
(`standard_functions.py`) gives it one.
"""

from foveal.formats.onnx.families import CONVERTERS
from foveal.formats.onnx.importer import import_onnx

__all__ = ["CONVERTERS", "import_onnx"]
