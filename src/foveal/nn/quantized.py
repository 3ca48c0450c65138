"""To be merged."""

__all__: list[str] = []
