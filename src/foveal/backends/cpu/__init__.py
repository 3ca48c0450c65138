"""The `cpu` back end: explicit-vector LLVM IR, compiled in process."""
