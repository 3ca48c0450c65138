"""The vision operators. Each runs at once on arrays, and traces and fuses inside `jit`."""
from foveal.cv.arithmetic import *  # noqa: F403
from foveal.cv.colour import *  # noqa: F403
from foveal.cv.custom import *  # noqa: F403
from foveal.cv.filters import *  # noqa: F403
from foveal.cv.geometry import *  # noqa: F403
from foveal.cv.tracking import *  # noqa: F403
from foveal.cv.hog import *  # noqa: F403
from foveal.cv.statistics import *  # noqa: F403
from foveal.cv.features import *  # noqa: F403
