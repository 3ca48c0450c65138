"""The operator sweep: every operator of ONNX, TFLite and `fv.nn`, alone, at two sizes.

The three `_cases` modules are its tables, written in the terms of `operands` and `nodes`.
"""
