"""Public models whose last layers choose among their own results, against LiteRT.

A layer may be a step from LiteRT's, and such steps add up, so only confident results are compared.
"""

import numpy as np
from formats.tflite_models import litert, outputs_of
from models.photos import cat_for
from operator_checks import on
from PIL import Image

import foveal as fv

COCO_CAT = 16


pytestmark = on("cpu", "opencl")


def test_ssd_finds_the_cat(backend, shared):
    content = (shared / "models/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite").read_bytes()
    model = fv.load(content)
    x = cat_for(model.inputs[0], shared)
    boxes, classes, scores, count = model(x)
    their_boxes, their_classes, their_scores, their_count = outputs_of(litert(content, x))
    assert (count, classes[0, 0]) == (their_count, their_classes[0, 0]) == (10, COCO_CAT)
    np.testing.assert_allclose(boxes[0, 0], their_boxes[0, 0], atol=0.02)
    np.testing.assert_allclose(scores, their_scores, atol=0.04)


def test_movenet_finds_the_astronauts_face_and_shoulders(backend, shared):
    content = (shared / "models/movenet_single_pose_lightning_ptq.tflite").read_bytes()
    photo = Image.fromarray(fv.imread(shared / "images/astronaut.png")).resize((192, 192))
    x = np.array(photo)[None]
    joints, (theirs,) = fv.load(content)(x), outputs_of(litert(content, x))
    assert (joints.shape, joints.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(joints[0, 0, :7, :2], theirs[0, 0, :7, :2], atol=0.015)
