"""Following points from one frame to the next."""

from foveal.cv.coordinates import WithCoordinates
from foveal.ops.cv import tracking

__all__ = ["track_points"]

track_points = WithCoordinates(tracking.track_points, "points", "guesses")
