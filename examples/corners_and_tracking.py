"""Finds the corners of a photo, tracks them into a moved copy, and draws both side by side.

    python examples/corners_and_tracking.py [photo] [picture]

Without a photo it takes one from scikit-image.
"""

import argparse
import math

import numpy as np
from PIL import Image, ImageDraw

import foveal as fv


def default_photo():
    from skimage import data

    return data.astronaut()


def next_frame(photo):
    """As if the camera had turned by two degrees about its axis, and panned a little."""
    cosine, sine = math.cos(math.radians(2)), math.sin(math.radians(2))
    turn = np.array([[cosine, -sine], [sine, cosine]])
    centre = np.array([photo.shape[1], photo.shape[0]]) / 2
    shift = centre - turn @ centre + [7, -4]
    return fv.cv.warp_affine(photo, np.column_stack([turn, shift]), border="replicate")


def draw(before, after, corners, moved, found):
    """Corners on the left, red if they were lost; on the right, the way that each has come."""
    picture = Image.fromarray(np.hstack([before, after]))
    pen, offset = ImageDraw.Draw(picture), before.shape[1]
    for (x, y, _), (new_x, new_y), is_found in zip(corners, moved, found, strict=True):
        pen.ellipse([x - 3, y - 3, x + 3, y + 3], outline="lime" if is_found else "red")
        if is_found:
            end = offset + new_x
            pen.line([offset + x, y, end, new_y], fill="yellow")
            pen.ellipse([end - 2, new_y - 2, end + 2, new_y + 2], fill="lime")
    return picture


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", nargs="?")
    parser.add_argument("picture", nargs="?", default="tracks.png")
    arguments = parser.parse_args()

    before = fv.imread(arguments.photo) if arguments.photo else default_photo()
    after = next_frame(before)
    previous, current = (fv.cv.convert_color(each, "rgb", "gray") for each in (before, after))
    corners = fv.cv.harris_corners(previous, 0.002, min_distance=10, relative=True, limit=300)
    moved, found = fv.cv.track_points(previous, current, corners)

    draw(before, after, corners, moved, found).save(arguments.picture)
    print(f"Tracked {found.sum()} of {len(corners)} corners; see {arguments.picture}")


if __name__ == "__main__":
    main()
