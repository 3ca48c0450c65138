"""Lowering, from stages to kernels: what the CPU's and the GPU's templates are made of.

A template turns a stage into writes, each an offset and a value, and transforms its loops by
substituting for their indices. Read `schedule`, and then `loops/writes.py`. From the top down:

    memory      the buffer of each tensor, and packed constants
    schedule    a body as a sequence of kernels, made by a back end's `Templates`
    emitter     the base of the code generators, which hoists and reuses values
    primitives  the shared parts of sorts, suppressions and recurrences
    attention   matching attention
    statistics  matching norms and softmax
    gemm        matching contractions, and tiling them into micro-kernels
    partition   which stages share a kernel
    loops       fusing, strip-mining, peeling, unrolling and vectorising
    stages      inlining a stage, or materialising an expression
    rewrites    exact rewrites of expressions
"""
