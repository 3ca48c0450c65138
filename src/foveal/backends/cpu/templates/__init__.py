"""The loop nests that the CPU has for each kind of stage."""
