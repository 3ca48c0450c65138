"""The TFLite importer: a reader, and converters in a file per family.

Start at `importer.py`, which makes a layer of each operator. `reader.py` turns the flatbuffer into
plain values, with `options.py`, `sparsity.py` and `read_budget.py` beneath it. `families.py` lists
the files of converters, of which `elementwise.py` is the simplest, and `common.py` has what they
share. `resources.py` first turns resource variables into plain data flow, through the subgraphs
that `calls.py` finds. `metadata.py` reads labels and normalisation.
"""

from foveal.formats.tflite.families import CONVERTERS
from foveal.formats.tflite.importer import import_tflite

__all__ = ["CONVERTERS", "import_tflite"]
