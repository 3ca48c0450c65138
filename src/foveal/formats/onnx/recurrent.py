"""To be written."""

from __future__ import annotations

from foveal.formats.converters import Converters

converts = Converters()
