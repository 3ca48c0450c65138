"""The intermediate representation: what operators are written in and kernels are built from.

An operator is a few stages, each a tensor whose elements are an expression of its indices, like a
Halide `Func`. A kernel is statements over the same expressions. Read `expr`, `tensor` and `stmt`
first.

    expr, tensor, stmt      the nodes
    operations, effects     the tables of what an `Op` and a `Call` may be
    intrinsics, borders     operations that have portable expansions
    arithmetic, index       constructors that simplify
    bit_fields              narrow integers side by side in a word
    primitives, recurrence  tensors that are not defined element by element
    scatter                 the primitive that writes at indices which are data
    lookups                 tables that depend only on sizes
    builder, traverse       writing statements; walking and rewriting expressions
    evaluate, verify        the NumPy interpreter; the verifier of kernels
    printer                 text for people, with `statement_printer` for kernels
    encoding                plain values for the cache
    shapes                  symbolic dimensions and their guards
"""

# The node classes load first: every other module of the package builds on them.
from foveal.ir import expr as expr

# isort: split
# These declare operations, which any module may ask for by name.
from foveal.ir import borders as borders
from foveal.ir import intrinsics as intrinsics
