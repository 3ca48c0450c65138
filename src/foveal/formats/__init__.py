"""Files that people bring: TFLite and ONNX models, images, and Arm NN's compiled programs.

Start at `models.py`, which recognises a model and hands it to `onnx/` or `tflite/`. Each of those
reads its file, finds a converter for each operator (`converters.py`), and puts the layers together
as a `Network` (`network_builder.py`). Their converters share `idioms.py`, and for control flow
`subgraphs.py` and `loops.py`. `source.py` reads any file's bytes, and `images.py` is `imread`.
"""
