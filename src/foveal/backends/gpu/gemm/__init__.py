"""The GEMM template for a GPU, which computes matrix products and convolutions.

Start at `template.py`. It takes its arithmetic from an MMA atom (`mma_atoms.py`) and its loads from
`operand_loads.py`. `tilings.py` lists its parameters, which `costs.py` ranks. `fused_block.py` runs
it for several layers within one kernel.
"""
