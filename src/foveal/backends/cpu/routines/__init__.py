"""The runner's native code, written in the IR. The runner loads it by name, from the cache."""
