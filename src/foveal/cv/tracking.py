"""Following points from one frame to the next."""

from foveal.cv.coordinates import as_coordinates
from foveal.ops.cv.features import tracking
from foveal.runtime.api.direct import Direct

track_points = Direct(tracking.track_points, points=as_coordinates, guesses=as_coordinates)
