from pathlib import Path

import numpy as np
import pytest

import foveal as fv
from foveal.cli.inputs.reading import UnfittedImage, generated, read_inputs
from foveal.cli.inputs.text_tensors import as_text

STEPS = fv.Quantization.of(0.5, 10)


@pytest.fixture
def read(tmp_path):
    def read(content, shape=(2, 2), dtype="float32", steps=None, **flags):
        if isinstance(content, np.ndarray):
            np.save(path := tmp_path / "x.npy", content)
        else:
            (path := tmp_path / "x.txt").write_bytes(content.encode())
        return read_inputs([path], [fv.TensorSpec("x", shape, np.dtype(dtype), steps)], **flags)[0]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "0.5 -2 30 4",
        "\ufeff0.5\r\n-2\r\n\r\n3e1\r\n4\r\n",
        "0.5\t-2\r30\t4\r",
        "0.5,-2\n30,4\n",
        "0.5, -2, 30, 4,",
        "0.5, -2,\n30, 4",
        "0.5,\n-2,\n30,\n4",
        "0.5,-2,\n30,4,\n",
        '"0.5","-2",""\n"","",""\n"30","4",""',
        "0.5 \N{MINUS SIGN}2 30 4",
        '"0.5";"-2"\n"30";"4"',
        "[[ 0.5 -2. ]\n [30.   4. ]]",
        "# made by savetxt\n5.0e-01 -2.0e+00\n3.0e+01 4.0e+00\n",
        "0: 0.5\n1: -2\n2: 30\n3: 4\n",
        "[0] 0.5 -2\n[1] 30 4\n",
        "1 0.5\n2 -2\n3 30\n4 4\n",
        "0,0.5,-2\n1,30,4\n",
        "net/out:0: 0.5 -2 30 4 ",
        "out, Float32 : 0.5 -2 30 4",
    ],
)
def test_text_as_people_save_it(read, text):
    assert read(text).tolist() == [[0.5, -2], [30, 4]]


def test_a_counting_column_is_data_where_it_fits(read):
    assert read("0 7\n1 8\n").tolist() == [[0, 7], [1, 8]]
    assert read("[0]\n[1]\n[2]\n[3]\n").tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("text", "shape", "dtype"),
    [
        ("0,5\n-0,025\n0,75\n", (1, None), "float32"),
        ("0,5\n-0,025\n0,75\n", (3, 2), "float32"),
        ("1,5\n2,25\n", (1, None), "float32"),
        ("1,5;\n2,25;\n", (None, 1), "float32"),
        ("1,5\n2\n3,25\n4,5\n4", (None,), "float32"),
        ("0,5\n1,5\n2,5\n", (3,), "float32"),
        ("0: 1,5\n1: 2,5e-3\n", (None,), "float32"),
        ("1.234,5\n7,5\n", (None,), "float32"),
        ("1,234.5\n7.5\n", (None,), "float32"),
        ("1,234\n12\n5,678,900\n", (None,), "int32"),
    ],
)
def test_column_with_commas_in_its_numbers_is_not_read_as_two(read, text, shape, dtype):
    with pytest.raises(fv.InputError, match="comma within a number at line"):
        read(text, shape, dtype)


@pytest.mark.parametrize(
    ("text", "shape", "dtype"),
    [
        ("7,5\n2,25\n", (2, 2), "float32"),
        ("7,5\n2,25\n", (4,), "float32"),
        ("7,5\n2,25\n", (None, 2), "float32"),
        ("7, 5\n2, 25\n", (None, 4), "float32"),
        ("7,5,2,25\n", (None,), "float32"),
        ("7,5\n2,25\n", (None, 4), "int32"),
    ],
)
def test_whole_numbers_with_commas_between_are_a_table(read, text, shape, dtype):
    assert read(text, shape, dtype).ravel().tolist() == [7, 5, 2, 25]


@pytest.mark.parametrize(("declared", "shape"), [((None, 2), (3, 2)), ((None, None), (1, 6))])
def test_open_extent_follows_from_the_count(read, declared, shape):
    assert read("1 2 3 4 5 6", declared).shape == shape


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64", "bool"])
def test_written_text_reads_back_exactly(read, dtype):
    bits = np.random.default_rng(0).bytes(64 * np.dtype(dtype).itemsize)
    values = np.frombuffer(bits, "u1") > 99 if dtype == "bool" else np.frombuffer(bits, dtype)
    np.testing.assert_array_equal(read(as_text("y", values), (64,), dtype), values)


@pytest.mark.parametrize("content", ["-1 0.26 0 900", np.array([[-1, 0.26], [0, 900]])])
def test_real_values_are_quantized_only_on_request(read, content):
    assert read(content, dtype="uint8", steps=STEPS, quantize=True).tolist() == [[8, 11], [10, 255]]
    with pytest.raises(fv.InputError, match="-q quantizes"):
        read(content, dtype="uint8", steps=STEPS)


def test_arrays_are_narrowed_and_given_a_batch(read):
    tensor = read(np.asfortranarray([[1.5, 2], [3, 4]], ">f8"), (1, 2, 2))
    assert tensor.dtype == np.float32 and tensor.tolist() == [[[1.5, 2], [3, 4]]]


def test_array_of_pixels_is_a_picture(read):
    assert isinstance(read(np.zeros((8, 8, 3), np.uint8), (1, 8, 8, 3)), UnfittedImage)


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("1 2 3", {}, r"has 3 numbers, but input 'x', float32\[2, 2\], takes 4"),
        ("", {}, "has no numbers"),
        ("a,b\n1,2\n3,4", {}, "'a' at line 1, not a number"),
        ("1,,3,4", {"shape": (None,)}, "empty cell at line 1"),
        ('1\n""\n3', {"shape": (None,)}, "empty cell at line 2"),
        ('"1","","3"', {"shape": (None,)}, "empty cell at line 1"),
        ("1,2,3\n4,5,\n", {"shape": (None,)}, "empty cell at line 2"),
        ("7\n12\u202f000\n", {"shape": (None,)}, "space within a number at line 2"),
        ("1,2\n#DIV/0!,4", {"shape": (None,)}, "'#DIV/0!' at line 2"),
        ("0,5;1,5\n", {}, "comma within a number at line 1"),
        ("0: 1\n1: 2\n3: 3\n4: 4", {}, "index 3 at line 3, where 2 is due"),
        ("0 7\n1 8\n", {"shape": (None,)}, "row numbers or data"),
        ("1 2", {"shape": (1, None, None)}, "give its --shape"),
        ("1 2 3 300", {"dtype": "uint8"}, "holds 300"),
        ("1 2 3 0.5", {"dtype": "int32"}, "holds 0.5"),
        ("1 2 3 1e39", {}, r"holds 1e\+39"),
        (np.zeros((2, 3), "f4"), {}, r"holds float32\[2, 3\], but input 'x' is float32\[2, 2\]"),
        (np.zeros((2, 2), "u1"), {}, "holds uint8, but input 'x' takes real values"),
        (np.array([{}, {}]), {}, "cannot be read as .npy: Object arrays"),
    ],
)
def test_doubt_is_an_error_that_names_its_cause(read, content, flags, cause):
    with pytest.raises(fv.InputError, match=f"x[.].*{cause}"):
        read(content, **flags)


def test_archive_goes_by_name_or_else_by_order(tmp_path):
    specs = [fv.TensorSpec(name, (1,), np.dtype("int32")) for name in "ab"]
    np.savez(named := Path(tmp_path, "named.npz"), b=[2], spare=[0], a=[1])
    np.savez(unnamed := Path(tmp_path, "unnamed.npz"), [1], [2])
    np.savez(misnamed := Path(tmp_path, "misnamed.npz"), b=[2], c=[1])
    assert read_inputs([named], specs) == read_inputs([unnamed], specs) == [[1], [2]]
    with pytest.raises(fv.InputError, match=r"holds \['b', 'c'\], and the inputs are \['a', 'b'\]"):
        read_inputs([misnamed], specs)


def test_generated_data_says_which_extents_it_chose():
    with pytest.warns(UserWarning, match=r"generated as \[1, 224\]"):
        tokens = generated(fv.TensorSpec("ids", (None, None), np.dtype("int64")))
    assert tokens.shape == (1, 224) and tokens.all()


@pytest.mark.parametrize(
    ("number", "dtype"), [(2**53 + 1, "int64"), (2**63 + 1, "uint64"), (2**64 - 1, "uint64")]
)
def test_a_long_integer_is_not_rounded(read, number, dtype):
    assert read(f"{number} 1.0", (2,), dtype).tolist() == [number, 1]
