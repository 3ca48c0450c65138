"""Times Foveal against its rivals: `python -m benchmarks --help`."""
