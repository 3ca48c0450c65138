"""The contents of inputs that decide shapes, axes or branches."""

from foveal.graph.decisions import contents

__all__ = ["contents"]
