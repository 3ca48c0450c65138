"""Instruction selection: rewrites into the forms that a processor does best."""
