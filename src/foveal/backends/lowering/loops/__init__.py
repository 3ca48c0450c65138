"""Loop transformations that templates share. Each is a substitution for an index in some writes.

Start at `writes`, which also unrolls and emits them. `axes` fuses and strip-mines, `peeling` and
`borders` take edge tests out of a loop, `vectors` turns gathers and scatters into shuffles, and
`summation` keeps long float sums accurate.
"""
