"""What each operator means, as a function of indices. Operators know nothing of targets.

Start with `definition`, the `@operator` decorator, and `roles`, the annotations of its parameters.
The operators are in `nn` and `cv`. They check their arguments with `arguments`, and share the
helpers in `indexing`, `spans` and, for quantized tensors, `codes`. `procedures` gives the meaning
of calls and loops, which have a subgraph in place of a definition.
"""
