"""Instruction selection for x86-64. Most of its peepholes are for AVX2 and AVX-512."""
