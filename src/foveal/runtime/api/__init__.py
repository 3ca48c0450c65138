"""What users call: `Model`, `jit` and operators that run at once."""
