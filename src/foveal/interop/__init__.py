"""Drop-ins for other engines, so that an existing app changes one import, or none."""

from foveal.interop.redirection import install

__all__ = ["install"]
