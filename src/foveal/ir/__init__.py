"""The intermediate representation: what operators are written in and kernels are built from."""

# The node classes load first: every other module of the package builds on them.
from foveal.ir import expr as expr

# isort: split
# These declare operations, which any module may ask for by name.
from foveal.ir import borders as borders
from foveal.ir import intrinsics as intrinsics
