"""Videos as cameras, phones and broadcasts leave them. The right pixels come from the standards."""

import itertools
import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from cli.small_files import records, small_files  # noqa: F401

import foveal as fv
from foveal.cli.video.reading import read_frames
from foveal.cli.video.writing import writing_frames

pytestmark = pytest.mark.usefixtures("small_files")

COLOURS = np.array([[[220, 30, 30], [30, 200, 40]], [[30, 40, 210], [200, 200, 200]]])
BT709, UNSTATED, BT601, BT2020 = 1, 2, 6, 9
PQ, HLG = 16, 18
LUMA = {
    BT709: (0.2126, 0.7152, 0.0722),
    BT601: (0.299, 0.587, 0.114),
    BT2020: (0.2627, 0.678, 0.0593),
}
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
MILLISECOND = Fraction(1, 1000)


def quarters(colours=COLOURS / 255, width=64, height=48):
    return colours[np.arange(height) * 2 // height][:, np.arange(width) * 2 // width]


def corners(rgb):
    height, width, _ = rgb.shape
    return rgb[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)


def encoded(signal, matrix=BT601, bits=8, is_full=False):
    """R'G'B' of 0 to 1, as 4:2:0 Y'CbCr."""
    red, _, blue = weights = LUMA[matrix]
    luma = signal @ weights
    cb, cr = (signal[..., 2] - luma) / (2 - 2 * blue), (signal[..., 0] - luma) / (2 - 2 * red)
    black, luma_span, chroma_span = (0, 255, 255) if is_full else (16, 219, 224)
    planes = [black + luma_span * luma, *(128 + chroma_span * c[::2, ::2] for c in (cb, cr))]
    picture = av.VideoFrame(*luma.shape[::-1], "yuv420p" if bits == 8 else "yuv420p10le")
    dtype = np.dtype(np.uint8 if bits == 8 else np.uint16)
    for plane, samples in zip(picture.planes, planes, strict=True):
        rows = np.zeros((plane.height, plane.line_size // dtype.itemsize), dtype)
        rows[:, : plane.width] = np.round(samples * 2 ** (bits - 8))
        plane.update(rows.tobytes())
    return picture


def plain(count=1, **size):
    return [encoded(quarters(**size)) for _ in range(count)]


def write(name, pictures, codec="libx264", times=None, matrix=None, options=None, **settings):
    """`times` are in milliseconds."""
    with av.open(name, "w") as container:
        first = pictures[0]
        stream = container.add_stream(codec, 25, options={"crf": "4", **(options or {})})
        stream.width, stream.height, stream.pix_fmt = first.width, first.height, first.format.name
        if matrix:
            stream.set_display_matrix(matrix)
        if times:
            stream.codec_context.time_base = stream.time_base = MILLISECOND
            for picture, time in zip(pictures, times, strict=True):
                picture.pts, picture.time_base = time, MILLISECOND
        for key, value in settings.items():
            setattr(stream.codec_context, key, value)
        for picture in [*pictures, None]:
            container.mux(stream.encode(picture))
    return Path(name)


def joined(name, *parts):
    Path(name).write_bytes(b"".join(part.read_bytes() for part in parts))
    return Path(name)


def redrawn(source, name="drawn.mp4"):
    with writing_frames(Path(name)) as add:
        for frame in read_frames(source):
            add(frame)
    return Path(name)


def times_in(path):
    with av.open(path) as container:
        times = np.array([picture.time for picture in container.decode(video=0)])
    return times - times[0]


def first_shown_by_opencv(path):
    import cv2

    return cv2.VideoCapture(str(path)).read()[1][..., ::-1]


SIGNS = list(itertools.product([1, -1], repeat=2))


@pytest.mark.parametrize(
    ("a", "b", "c", "d"), [(a, 0, 0, d) for a, d in SIGNS] + [(0, b, c, 0) for b, c in SIGNS]
)
def test_every_turn_and_mirror_is_read_and_drawn(a, b, c, d):
    matrix = [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    video = write("phone.mp4", plain(2), matrix=matrix)
    expected = np.empty_like(COLOURS)
    for x, y in SIGNS:
        row, column = int(b * x + d * y > 0), int(a * x + c * y > 0)
        expected[row, column] = COLOURS[int(y > 0), int(x > 0)]
    for rgb in [*(f.rgb for f in read_frames(video)), first_shown_by_opencv(redrawn(video))]:
        assert rgb.shape == ((64, 48, 3) if b else (48, 64, 3))
        np.testing.assert_allclose(corners(rgb), expected, atol=12)


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("matrix", LUMA)
def test_matrix_depth_and_range_are_obeyed(matrix, bits, is_full):
    picture = encoded(quarters(), matrix, bits, is_full)
    [frame] = read_frames(write("a.mp4", [picture], colorspace=matrix, color_range=1 + is_full))
    np.testing.assert_allclose(corners(frame.rgb), COLOURS, atol=4)


@pytest.mark.parametrize(("width", "matrix"), [(720, BT601), (1280, BT709)])
def test_size_decides_an_unstated_matrix_and_the_drawing_states_its_own(width, matrix):
    video = write("a.mp4", [encoded(quarters(width=width), matrix)])
    for path in video, redrawn(video):
        [frame] = read_frames(path)
        np.testing.assert_allclose(corners(frame.rgb), COLOURS, atol=7)
    with av.open("drawn.mp4") as container:
        assert next(container.decode()).colorspace == matrix


@pytest.mark.parametrize("tag", [0, 3, 9, 10, 22])
def test_reserved_and_rare_colour_tags_do_not_stop_a_video(tag):
    primaries = UNSTATED if tag in (9, 10) else tag
    trc = UNSTATED if tag == 22 else tag
    video = write("a.mkv", plain(), "ffv1", color_trc=trc, color_primaries=primaries, colorspace=3)
    [frame] = read_frames(video)
    np.testing.assert_allclose(corners(frame.rgb), COLOURS, atol=4)


@pytest.mark.parametrize("width", [64, 63])
def test_wide_gamut_is_brought_to_srgb(width):
    colours = COLOURS * 0.5 + 60
    signal = ((colours / 255) ** 2.4 @ TO_BT2020.T) ** (1 / 2.4)
    tags = {"colorspace": BT2020, "color_primaries": BT2020, "color_trc": 14}
    picture = encoded(quarters(signal, width), BT2020, 10)
    [frame] = read_frames(write("a.mkv", [picture], "ffv1", **tags))
    assert frame.rgb.shape == (48, width, 3)
    np.testing.assert_allclose(corners(frame.rgb), colours, atol=4)


def hdr_signal(nits, transfer):
    """By ITU-R BT.2100, for a display of 1000 cd/m2."""
    if transfer == PQ:
        power = (nits / 10000) ** (2610 / 16384)
        return ((107 + 2413 * power) / (128 + 2392 * power)) ** (2523 / 32)
    scene = nits / 1000 * ((nits / 1000 @ LUMA[BT2020]) ** (-1 / 6))[..., None]
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_keeps_its_saturation_and_its_highlights(transfer):
    colours = 203 * (COLOURS / 255) ** 2.4 @ TO_BT2020.T
    greys = np.array([[5.0, 203], [400, 800]])[..., None].repeat(3, -1)
    pictures = [encoded(quarters(hdr_signal(n, transfer)), BT2020, 10) for n in (colours, greys)]
    tags = {"colorspace": BT2020, "color_primaries": BT2020, "color_trc": transfer}
    colours, greys = (corners(f.rgb) for f in read_frames(write("a.mp4", pictures, **tags)))
    np.testing.assert_allclose(
        colours.min(-1) / colours.max(-1), COLOURS.min(-1) / COLOURS.max(-1), atol=0.1
    )
    shadow, white, *_ = levels = greys[..., 1].ravel()
    assert shadow < 50 and white > 140 and (np.diff(levels) > 15).all()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize(("aspect", "width"), [(Fraction(3, 2), 96), (Fraction(3, 4), 48)])
def test_pixels_are_made_square(name, aspect, width):
    video = write(name, plain(12), sample_aspect_ratio=aspect)
    for rgb in next(read_frames(video)).rgb, first_shown_by_opencv(redrawn(video)):
        assert rgb.shape == (48, width, 3)
        np.testing.assert_allclose(corners(rgb), COLOURS, atol=12)


def test_containers_aspect_overrules_the_codecs_and_comes_before_the_turn():
    turn = [0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30]
    video = write("a.mp4", plain(), matrix=turn, sample_aspect_ratio=Fraction(3, 2))
    stated, doubled = (b"pasp" + n.to_bytes(4) + (2).to_bytes(4) for n in (3, 4))
    video.write_bytes(video.read_bytes().replace(stated, doubled))
    assert next(read_frames(video)).rgb.shape == (128, 48, 3)


def test_stretched_size_is_held_to_the_limit():
    video = write("a.mp4", plain(), sample_aspect_ratio=Fraction(4))
    limits = fv.Limits(image_pixels=10_000)
    with fv.options(limits=limits), pytest.raises(fv.InputError, match="image_pixels"):
        next(read_frames(video))


def test_interlaced_motion_leaves_no_comb():
    pictures = []
    for number in range(6):
        signal = np.zeros((48, 128, 3))
        for field in 0, 1:
            left = 16 * number + 8 * field
            signal[field::2, left : left + 16] = 1
        pictures.append(encoded(signal))
    progressive = write("p.ts", plain(2, width=128))
    video = joined("a.ts", progressive, write("i.ts", pictures, options={"x264opts": "tff=1"}))
    frames = list(read_frames(video))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(8) / 25)
    for frame in frames[3:-1]:
        assert np.abs(np.diff(frame.rgb[4:-4].astype(int), axis=0)).mean() < 2


def test_size_aspect_and_clock_may_change_in_mid_stream():
    video = joined(
        "a.ts",
        write("1.ts", plain(5), sample_aspect_ratio=Fraction(1)),
        write("2.ts", plain(5), sample_aspect_ratio=Fraction(2)),
        write("3.ts", plain(5, width=32, height=96)),
    )
    frames = list(read_frames(video))
    assert [f.rgb.shape[:2] for f in frames] == [(48, 64)] * 5 + [(48, 128)] * 5 + [(96, 32)] * 5
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(15) / 25)
    *_, last = read_frames(redrawn(video))
    np.testing.assert_allclose(corners(last.rgb[:, 24:40]), COLOURS, atol=20)
    assert last.rgb[:, :20].max() < 20 and last.rgb[:, 44:].max() < 20


@pytest.mark.parametrize("size", [(1, 1), (63, 47)])
def test_odd_sizes_are_drawn_a_pixel_larger(size):
    width, height = size
    video = write("a.mkv", plain(width=width, height=height), "ffv1")
    assert next(read_frames(video)).rgb.shape == (height, width, 3)
    assert next(read_frames(redrawn(video))).rgb.shape == (height + 1, width + 1, 3)


@pytest.mark.parametrize("drawn", ["drawn.mp4", "drawn.mov", "drawn.mkv", "drawn.webm"])
def test_variable_rate_keeps_its_times(foveal, drawn):
    times = [0, 33, 41, 50, 500, 533, 2900, 2917, 2950]
    video = write("screen.mp4", plain(len(times)), times=times, options={"bf": "0"})
    found = records(foveal("run", "means.onnx", video, "--json", "--draw", drawn))
    np.testing.assert_allclose([each["time"] * 1000 for each in found], times)
    np.testing.assert_allclose(times_in(drawn) * 1000, times, atol=0.01)
    with av.open(drawn) as container:
        assert container.duration / av.time_base == pytest.approx(2.99, abs=0.002)


@pytest.mark.parametrize("suffix", [".avi", ".flv", ".h264", ".mpg", ".ts", ".wmv", ".y4m", ".mp4"])
def test_steady_rate_stays_steady(suffix):
    drawn = redrawn(write("a.mp4", plain(12)), f"drawn{suffix}")
    frames = list(read_frames(drawn))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(12) / 25)
    np.testing.assert_allclose(corners(frames[-1].rgb), COLOURS, atol=12)


def test_avi_with_reordered_frames_keeps_time():
    video = write("a.avi", plain(12), options={"x264opts": "bframes=3:b-adapt=0"})
    assert [f.seconds for f in read_frames(video)] == pytest.approx(np.arange(12) / 25)


def damaged(video, lost):
    with av.open(video) as container:
        packets = [(each.pos, each.size) for each in container.demux() if each.size]
    with video.open("r+b") as file:
        for start, size in packets[lost]:
            file.seek(start, os.SEEK_SET)
            file.write(bytes(size))
    return video


@pytest.mark.parametrize("lost", [7, 14])
def test_lost_packet_costs_its_own_frame_and_a_warning(foveal, lost):
    video = write("a.mp4", plain(15), options={"g": "5", "bf": "0"})
    damaged(video, slice(lost, lost + 1))
    status, lines, [warning] = foveal("run", "means.onnx", video, "--json", "--draw", "drawn.mp4")
    assert (status, len(lines)) == (0, 14) and "1 damaged packet" in warning
    np.testing.assert_allclose(times_in("drawn.mp4"), np.delete(np.arange(15), lost) / 25)


def test_video_with_no_good_packet_is_an_error():
    with pytest.raises(fv.InputError):
        next(read_frames(damaged(write("a.mp4", plain(3)), slice(None))))
