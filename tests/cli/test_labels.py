import pytest

import foveal as fv
from foveal.cli.labels import read_labels

PETS = ["cat", "guinea pig", "Löwe, lion"]
IMAGENET = [f"kind {index}" for index in range(1000)]


@pytest.fixture
def read(tmp_path):
    def read(content, classes):
        path = tmp_path / "labels.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(path, classes)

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
        "1. cat\n2. guinea pig\n3. Löwe, lion\n",
        "2 Löwe, lion\n0 cat\n\n1 guinea pig\n",
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content, 3) == PETS


@pytest.mark.parametrize("names", [["0", "1", "2"], ["4 wheels", "none", "1.5 m"]])
def test_names_may_begin_with_digits(read, names):
    assert read("\n".join(names), 3) == names


@pytest.mark.parametrize("listed", [IMAGENET, ["background", *IMAGENET]], ids=len)
@pytest.mark.parametrize("classes", [IMAGENET, ["background", *IMAGENET]], ids=len)
def test_background_class_is_added_or_dropped(read, listed, classes):
    assert read("\n".join(listed), len(classes)) == classes


@pytest.mark.parametrize(
    ("content", "classes", "cause"),
    [
        ("", 3, "has 0 labels, but the model has 3 classes"),
        ("cat\ndog\n", 3, "has 2 labels, but the model has 3 classes"),
        ("cat\n\ndog\n", 3, "is blank at line 2"),
        ("0 cat\n1 dog\n3 eel\n", 3, "number 3 at line 3, where 2 is due"),
        ("0 cat\n0 dog\n1 eel\n", 3, "number 0 at line 2, where 1 is due"),
        ("cat\ndog\n".encode("utf-16"), 2, "not UTF-8"),
        pytest.param("\n".join([*IMAGENET, "the end"]), 1000, "1001 labels", id="footer"),
        pytest.param("\n".join(["background", *IMAGENET[1:]]), 1001, "1000 labels", id="one lost"),
    ],
)
def test_doubt_is_an_error_that_names_its_cause(read, content, classes, cause):
    with pytest.raises(fv.InputError, match=f"labels.txt.*{cause}"):
        read(content, classes)
