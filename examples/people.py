"""Finds standing people in a photo with HOG, and writes the photo with a box around each.

    python examples/people.py photo.jpg people.png

OpenCV (opencv-contrib-python-headless) supplies the trained weights and does nothing else.
"""

import argparse

import cv2
from PIL import Image, ImageDraw

import foveal as fv


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws a box around each person in a photo.")
    parser.add_argument("photo")
    parser.add_argument("output")
    arguments = parser.parse_args()

    photo = fv.imread(arguments.photo)
    people = fv.cv.hog_detect(photo, cv2.HOGDescriptor.getDefaultPeopleDetector())

    picture = Image.fromarray(photo)
    pen = ImageDraw.Draw(picture)
    for x, y, width, height, score, _ in people.tolist():
        print(f"person at ({x}, {y}), {width} x {height}, score {score:.2f}")
        pen.rectangle((x, y, x + width - 1, y + height - 1), outline="lime", width=3)
        pen.text((x + 6, y + 4), f"{score:.2f}", fill="lime", font_size=16)
    picture.save(arguments.output)


if __name__ == "__main__":
    main()
