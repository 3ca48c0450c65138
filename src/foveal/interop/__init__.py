"""Drop-ins for other engines, so that an existing app changes one import, or none.

`onnxruntime/`, `litert/` and `tflite_runtime/` mirror those engines' modules and names, over a
`foveal.Model`. Start at `onnxruntime/session.py` or `litert/interpreter.py`. `redirection.py` makes
the engines' own names import them, and `onnx_backend.py` serves ONNX's test suite.
"""

from foveal.interop.redirection import install

__all__ = ["install"]
