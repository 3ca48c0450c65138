import os
import shutil
import sys
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
from cli.small_files import records, save_model, small_files  # noqa: F401
from PIL import Image

import foveal as fv
from foveal.cli.video.reading import read_frames

pytestmark = pytest.mark.usefixtures("small_files")

COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}
NAMED = ["--labels", "colours.txt"]


@pytest.fixture
def photos(small_files):  # noqa: F811
    Path("photos/inner").mkdir(parents=True)
    for name, colour in zip(["a.JPG", "c.png", "inner/a.JPG"], COLOURS.values(), strict=True):
        Image.new("RGB", (64, 48), colour).save(f"photos/{name}")
    Path("photos/b.png").write_bytes(Path("photos/c.png").read_bytes()[:60])
    Path("photos/._a.JPG").write_bytes(b"left by macOS")
    Path("photos/notes.txt").write_text("holiday")


def write_video(path, colours, rotation=0, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("mpeg4", 5, width=64, height=48)
        stream.set_display_rotation(rotation)
        for colour in colours:
            pixels = np.full((48, 64, 3), colour, np.uint8)
            pixels[:16, :16] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode(None))


def check_photos(outcome):
    found = [
        (r["file"], r["classes"][0]["label"] if "classes" in r else None) for r in records(outcome)
    ]
    names = ["a.JPG", "b.png", "c.png", "inner/a.JPG"]
    assert found == list(
        zip([f"photos/{n}" for n in names], ["red", None, "green", "blue"], strict=True)
    )
    assert outcome.status == 3 and records(outcome)[1]["error"].startswith(
        "'photos/b.png' is a trunc"
    )
    assert np.load("out/inner/a.JPG.npz")["y"].argmax() == 2
    assert fv.imread("out/c.png.jpg").shape == (48, 64, 3)


def test_a_bad_file_stops_no_other(foveal, photos):
    outcome = foveal("run", "means.onnx", "photos", *NAMED, "--json", "--save=out", "--draw=out")
    check_photos(outcome)
    assert "notes.txt" in outcome.complaints[0]


def test_a_cluster_gives_the_same_lines(foveal, photos):
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",  # Dask serves its health page even with no dashboard.
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        flags = [*NAMED, "--json", "--scheduler", cluster.scheduler_address]
        check_photos(foveal("run", "means.onnx", "photos", *flags, "--save=out", "--draw=out"))
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) == 4
        status, lines, complaints = foveal("run", "absent.onnx", "photos", *flags)
    assert (status, lines) == (1, []) and "on the cluster: 'absent.onnx'" in complaints[-1]


def test_lines_for_people(foveal):
    status, lines, [complaint] = foveal("run", "means.onnx", "absent.png", "green.png", *NAMED)
    assert status == 3 and complaint == "foveal: error: 'absent.png' does not exist"
    assert lines[0].startswith("green.png: green ") and lines[-1] == "Files     1 done, 1 failed"


def test_a_bar_on_a_terminal_leaves_the_lines_whole(foveal, photos, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    Path("colours.txt").write_text("[red]" * 30 + "\ngreen\nblue")
    status, lines, complaints = foveal("run", "means.onnx", "photos", *NAMED)
    screen = "\n".join(lines + complaints)
    assert status == 3 and "Running" in screen and "damaged image" in screen
    assert "photos/a.JPG: " + "[red]" * 30 in screen


def test_wrong_labels_stop_the_run_at_once(foveal, photos):
    status, lines, complaints = foveal("run", "brightness.onnx", "photos", *NAMED, "--json")
    assert (status, lines) == (1, []) and "has 3 labels" in complaints[-1]


def test_results_within_the_folder_are_not_read_back(foveal, photos):
    first, second = (
        foveal("run", "means.onnx", "photos", "--draw=photos/out", "--json") for _ in "12"
    )
    assert len(first.lines) == len(second.lines) == 4


def test_state_starts_afresh_for_each_file(foveal, shared):
    np.save("digit.npy", np.random.default_rng(0).random((28, 28)))
    model, flags = shared / "models/trained_lstm.tflite", ["--show=values", "--json"]
    first, second = records(
        foveal("run", model, "digit.npy", "digit.npy", *flags, "-c", "reference")
    )
    assert first["outputs"] == second["outputs"]


def test_video_is_read_drawn_and_saved_by_the_frame(foveal):
    write_video("clip.mp4", COLOURS.values())
    flags = ["--json", "--draw", "drawn.mkv", "--save", "all.npz"]
    found = records(foveal("run", "means.onnx", "clip.mp4", *NAMED, *flags))
    assert [each["classes"][0]["label"] for each in found] == list(COLOURS)
    assert [(each["frame"], each["time"]) for each in found] == [(0, 0), (1, 0.2), (2, 0.4)]
    drawn = list(read_frames(Path("drawn.mkv")))
    assert [(f.seconds, f.rgb[-1, -1].argmax()) for f in drawn] == [(0, 0), (0.2, 1), (0.4, 2)]
    assert np.load("all.npz")["2/y"].argmax() == 2


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_video_is_upright_as_in_opencv(rotation):
    import cv2

    write_video("phone.mp4", [(0, 0, 0)], rotation)
    [frame] = read_frames(Path("phone.mp4"))
    _, expected = cv2.VideoCapture("phone.mp4").read()
    np.testing.assert_array_equal(frame.rgb > 128, expected > 128)


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv"])
def test_video_that_is_cut_short_fails_and_keeps_the_earlier_drawing(foveal, name):
    write_video(name, [*COLOURS.values()] * 10)
    os.truncate(name, Path(name).stat().st_size // 2)
    Path("drawn.mp4").write_text("earlier")
    status, _, [complaint] = foveal("run", "means.onnx", name, "--draw", "drawn.mp4")
    assert status == 1 and name in complaint and Path("drawn.mp4").read_text() == "earlier"


def test_playlist_under_a_videos_name_opens_nothing_else():
    write_video("other.mp4", COLOURS.values())
    Path("list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(fv.InputError, match="cannot be read as a video"):
        next(read_frames(Path("list.mp4")))


@pytest.mark.parametrize(
    ("package", "arguments"),
    [("av", ["clip.mp4"]), ("distributed", ["green.png", "--scheduler", "unused"])],
)
def test_missing_extra_says_what_to_install(foveal, monkeypatch, package, arguments):
    monkeypatch.setitem(sys.modules, package, None)
    status, _, [complaint] = foveal("run", "means.onnx", *arguments)
    assert status == 1 and f"pip install {package}" in complaint


@pytest.mark.parametrize(
    "arguments",
    [
        "green.png --draw green.png",
        "green.png --draw new/../green.png",
        "green.png --draw soft.png",
        "green.png --draw hard.png",
        "green.png -w means.onnx",
        "green.png --labels colours.txt -w colours.txt",
        "green.png --save-cached-network --cached-network-filepath means.onnx",
        "x.npy --save x.npy",
        "-d x.npy -w x.npy",
        "x.npy -w y.npy --save y.npy",
        "photos --draw photos",
        "photos --draw green.png",
        "photos/a.JPG photos/inner/a.JPG --draw out",
        "green.png green.png.jpg --draw .",
    ],
)
def test_nothing_is_written_over(foveal, photos, arguments):
    Path("soft.png").symlink_to("green.png")
    Path("hard.png").hardlink_to("green.png")
    shutil.copy("photos/a.JPG", "green.png.jpg")
    np.save("x.npy", np.zeros((1, 3, 8, 8)))

    def everything():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = everything()
    status, lines, _ = foveal("run", "means.onnx", *arguments.split())
    assert (status, lines) == (1, []) and everything() == before


def test_hub_address_brings_the_weights_beside_the_model(foveal, monkeypatch):
    import huggingface_hub

    Path("remote").mkdir()
    graph = "(float[2] x) => (float[2] y) <float[2] w = {3, 4}> { y = Add(x, w) }"
    save_model("remote/model.onnx", graph)
    model = onnx.load("remote/model.onnx")
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([3, 4]), "w"))
    onnx.save(
        model, "remote/model.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    asked = []

    def download(repository, filename, revision):
        asked.append((repository, filename, revision))
        (path := Path("snapshots/c0ffee", filename)).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(Path("remote", path.name), path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    Path("x.txt").write_text("1 1")
    _, lines, _ = foveal("run", "-m", "hf://some/one@v2/onnx/model.onnx", "-d", "x.txt")
    assert lines[0] == "y: 4.0 5.0"
    assert asked == [("some/one", "onnx/model.onnx", "v2"), ("some/one", "onnx/w", "c0ffee")]
