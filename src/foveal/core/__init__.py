"""Element types, quantization, errors and limits, and the plumbing that every layer shares.

dtypes, types, quantization          what a tensor is; start here
errors, limits, index_checks         what is refused, and how
symbols, shape_functions, float_bits symbolic dimensions, as far as a warm start needs them
arrays, abi, foreign, mapped_weights arrays in memory
interrupts, forks, weak              safety under Ctrl-C and `fork`
drafts, machine, progress, text      files, the host and the terminal
"""
