"""The intermediate representation: what operators are written in and kernels are built from."""

# The node classes load first: every other module of the package builds on them.
from foveal.ir import expr as expr
