import pytest

import foveal as fv
from foveal.cli.inputs.labels import LabelFile

PETS = ["cat", "guinea pig", "Löwe, lion"]
IMAGENET = [f"kind {index}" for index in range(1000)]


@pytest.fixture
def read(tmp_path):
    def read(content, classes, *, objects=False):
        path = tmp_path / "labels.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        labels = LabelFile.read(path)
        return labels.for_objects(classes) if objects else list(labels.for_scores(classes).values())

    return read


@pytest.mark.parametrize(
    "content",
    [
        "cat\nguinea pig\nLöwe, lion",
        "\ufeffcat\r\nguinea pig\r\nLöwe, lion\r\n",
        "cat\rguinea pig\rLöwe, lion\r",
        "\n cat \n\nguinea\xa0pig\t\n \nLöwe, lion\n\n",
        "0 cat\n1  guinea pig\n2\tLöwe, lion\n",
        "\ufeff0:cat\n1: guinea pig\n2 : Löwe, lion\n",
        "0,cat\n1,guinea pig\n2,Löwe, lion\n",
        '"0","cat"\n"1","guinea pig"\n"2","Löwe, lion"\n',
        "0.0;cat;\n;;\n1.0;guinea pig;\n2.0;Löwe, lion;\n",
        'cat\nguinea pig\n"Löwe, lion"\n',
        '"0 cat"\n"1 guinea pig"\n"2 Löwe, lion"\n',
        "1 cat\n2 guinea pig\n3 Löwe, lion\n",
        "1. cat\n2. guinea pig\n3. Löwe, lion\n",
        "2 Löwe, lion\n0 cat\n\n1 guinea pig\n",
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content, 3) == PETS


@pytest.mark.parametrize(
    "names",
    [["0", "1", "2"], ["4 wheels", "none", "1.5 m"], ["1 up", "2 up", "none"], [",", '"', ";"]],
)
def test_names_may_begin_with_digits(read, names):
    assert read("\n".join(names), 3) == names


@pytest.mark.parametrize("objects", [False, True])
@pytest.mark.parametrize(
    "form", ["{name}", '"{name}"', "{n} {name}", "{n}: {name}", '{n},"{name}"']
)
@pytest.mark.parametrize(
    "names",
    [
        ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"],
        ["1 star", "0 stars"],
        ["20 km/h", "100 km/h", "30 km/h"],
        ["20 km/h", "stop", "30 km/h"],
        ["50 cents", "1 euro", "2 euros"],
        ["7 Up", "3 Musketeers"],
        ["1 hour", "30 days", "2 years"],
        ["1:1", "4:3", "16:9"],
        ["4:3", "16:9", "other"],
        ["0,5 l", "1,5 l"],
    ],
    ids="|".join,
)
def test_quantities_keep_their_numbers_and_their_order(read, names, form, objects):
    content = "\n".join(form.format(n=n, name=name) for n, name in enumerate(names))
    expected = dict(enumerate(names)) if objects else names
    assert read(content, len(names), objects=objects) == expected


def test_quotes_within_a_quoted_name_are_single(read):
    assert read('"12"" record"\ntape', 2) == ['12" record', "tape"]


def test_repeated_placeholders_are_not_units(read):
    assert read("0 cat\n1 n/a\n2 n/a\n3 ???\n4 ???", 5) == ["cat", "n/a", "n/a", "???", "???"]


@pytest.mark.parametrize("listed", [IMAGENET, ["background", *IMAGENET]], ids=len)
@pytest.mark.parametrize("classes", [IMAGENET, ["background", *IMAGENET]], ids=len)
def test_background_class_is_added_or_dropped(read, listed, classes):
    assert read("\n".join(listed), len(classes)) == classes


@pytest.mark.parametrize(
    ("content", "classes", "cause"),
    [
        ("", 3, "has 0 labels, but the model has 3 classes"),
        ("cat\ndog\n", 3, "has 2 labels, but the model has 3 classes"),
        ("id,name\n0,cat\n1,dog\n", 3, "no number at line 1"),
        ("cat\n\ndog\n", 3, "is blank at line 2"),
        ("0 cat\n1 dog\n3 eel\n", 3, "number 3 at line 3, where 2 is due"),
        ("0 cat\n0 dog\n1 eel\n", 3, "number 0 at line 2, where 1 is due"),
        ("cat\ndog\n".encode("utf-16"), 2, "not UTF-8"),
        pytest.param("\n".join([*IMAGENET, "the end"]), 1000, "1001 labels", id="footer"),
        pytest.param("\n".join(["background", *IMAGENET[1:]]), 1001, "1000 labels", id="one lost"),
    ],
)
def test_doubt_is_an_error_that_names_its_cause(read, content, classes, cause):
    with pytest.raises(fv.FovealError, match=f"labels.txt.*{cause}"):
        read(content, classes)


def test_note_after_the_labels_is_passed_over(shared):
    labels = LabelFile.read(shared / "labels/pascal_voc_segmentation_labels.txt")
    with pytest.warns(UserWarning, match="after its 21 labels, at line 23"):
        names = labels.for_scores(21)
    assert (names[0], names[15], len(names)) == ("background", "person", 21)


@pytest.mark.parametrize("classes", [4, None])
@pytest.mark.parametrize(
    "content",
    [
        "cat\ndog\nn/a\neel",
        "???\ncat\ndog\n???\neel",
        "0  cat\n1  dog\n3  eel",
        "1 cat\n2 dog\n4 eel",
        "0 background\n1 cat\n2 dog\n4 eel",
    ],
)
def test_a_detectors_labels_may_have_gaps_and_a_background(read, content, classes):
    names = read(content, classes, objects=True)
    assert [names[0], names[1], names[3]] == ["cat", "dog", "eel"]


def test_a_detectors_labels_without_their_gaps_are_refused(read):
    with pytest.raises(fv.FovealError, match="has 3 labels, but the model has 4"):
        read("cat\ndog\neel", 4, objects=True)
