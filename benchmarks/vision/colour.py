"""Colour conversions and channel moves against OpenCV's."""

from __future__ import annotations

import cv2

from benchmarks.vision.race import Frames, Race
from foveal import cv
from foveal.core.dtypes import Array


def _conversion(frame: Array, source: str, target: str, code: int, tolerance: int = 0) -> Race:
    return Race(
        f"convert_color, {source} to {target}",
        lambda: cv.convert_color(frame, source, target),
        lambda: cv2.cvtColor(frame, code),
        tolerance,
        reads=(frame,),
    )


def races(frames: Frames) -> list[Race]:
    rgb, planes = frames.rgb, cv2.split(frames.rgb)
    i420 = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    yuyv = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_YUY2)
    return [
        _conversion(rgb, "rgb", "gray", cv2.COLOR_RGB2GRAY),
        _conversion(rgb, "rgb", "bgr", cv2.COLOR_RGB2BGR),
        _conversion(frames.nv12, "nv12", "rgb", cv2.COLOR_YUV2RGB_NV12, tolerance=1),
        _conversion(i420, "i420", "rgb", cv2.COLOR_YUV2RGB_I420, tolerance=1),
        _conversion(yuyv, "yuyv", "rgb", cv2.COLOR_YUV2RGB_YUY2, tolerance=1),
        _conversion(rgb, "rgb", "i420", cv2.COLOR_RGB2YUV_I420, tolerance=1),
        Race(
            "extract_channel",
            lambda: cv.extract_channel(rgb, "rgb", "g"),
            lambda: cv2.extractChannel(rgb, 1),
        ),
        Race(
            "combine_channels",
            lambda: cv.combine_channels(planes, "rgb"),
            lambda: cv2.merge(planes),
            reads=(rgb,),
        ),
    ]
