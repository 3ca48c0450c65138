"""Instruction selection for AArch64's NEON."""
