"""Files that save a later process from compiling. None of them is ever needed."""
