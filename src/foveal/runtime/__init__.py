"""Models and jitted functions: placing graphs on back ends, and running them."""
