"""Which stages share a kernel, and which are inlined or stored.

Start at `pipelines`, which cuts an image chain into the `loop_nests` of kernels, by the costs in
`inlining`. `footprints` measures a stencil's halo. `slices` splits a network's concatenations.
"""
