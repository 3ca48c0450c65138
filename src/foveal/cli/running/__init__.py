"""How `run` and `demo` get from files to results."""
