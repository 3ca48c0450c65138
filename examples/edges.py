"""Finds a photo's edges in two ways, shows the kernels that do it, and draws both beside it.

python examples/edges.py [photo [output]]
"""

import argparse

import numpy as np
from PIL import Image

import foveal as fv


def smooth_gray(rgb):
    return fv.cv.gaussian_blur(fv.cv.convert_color(rgb, "rgb", "gray"), 5)


@fv.jit
def steep_pixels(rgb):
    """Five operators, which become one pass over the photo."""
    gx, gy = fv.cv.sobel(smooth_gray(rgb))
    return fv.cv.threshold(fv.cv.magnitude(gx, gy, dtype="uint8"), 80)


@fv.jit
def thin_edges(rgb):
    """One pass too, up to where Canny follows each edge across the whole photo."""
    return fv.cv.canny(smooth_gray(rgb), 40, 120)


def sample_photo():
    from skimage import data

    return data.astronaut()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", nargs="?", help="by default, one from scikit-image")
    parser.add_argument("output", nargs="?", default="edges.png")
    arguments = parser.parse_args()

    photo = fv.imread(arguments.photo) if arguments.photo else sample_photo()
    panels = [photo]
    for find_edges in (steep_pixels, thin_edges):
        print(f"{find_edges.__name__}:\n{find_edges.explain(photo)}\n")
        panels.append(fv.cv.convert_color(find_edges(photo), "gray", "rgb"))
    Image.fromarray(np.hstack(panels)).save(arguments.output)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()
