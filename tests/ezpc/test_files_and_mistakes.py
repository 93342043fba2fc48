"""EzPC's files, and the errors of the exact mode."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_securely

import mpc_runtime as mpc
from mpc_runtime import ezpc
from mpc_runtime.ezpc import files
from mpc_runtime.model.loading import float_outputs


def ones(*shape, scale=12, ring=64):
    return ezpc.Words(np.ones(shape, int), scale, ring)


@pytest.mark.parametrize("ring", [32, 64])
@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_files_keep_every_word(tmp_path_factory, ring, data):
    half, folder = 1 << ring - 1, tmp_path_factory.mktemp("words")
    values = data.draw(st.lists(st.integers(-half, half - 1) | st.sampled_from([-half, -1, half - 1])))
    words = ezpc.Words(values, 12, ring)
    inp, output = ezpc.write_inp(folder / "x.inp", words), ezpc.write_output(folder / "y.txt", words)
    assert list(map(int, inp.read_text().split())) == values
    assert output.read_text().splitlines() == [str(value % (2 * half)) for value in values]
    for read, path in ((ezpc.read_inp, inp), (ezpc.read_output, output), (ezpc.read_output, inp)):
        np.testing.assert_array_equal(read(path, ring=ring).values, np.array(values, f"int{ring}"), strict=True)


def test_reals_are_cut_toward_zero():
    words = ezpc.Words.from_real([1.9999, -1.9999, 0.0002, -0.0002, -0.25])
    assert words.values.tolist() == [8191, -8191, 0, 0, -1024]
    assert words.to_real()[-1] == -0.25


@pytest.mark.parametrize("text", ["1 -2 3 4", "1\r\n-2\r\n3\r\n4\r\n", "\ufeff1\t-2\r+3  004 \n\n", "\n 1\xa0-2\n3 4"])
def test_any_whitespace_separates(tmp_path, text):
    (tmp_path / "x.inp").write_bytes(text.encode())
    assert ezpc.read_inp(tmp_path / "x.inp", (-1, 2)).values.tolist() == [[1, -2], [3, 4]]


def test_weights_follow_one_another_across_blocks(tmp_path):
    first, second = np.arange(-150_000, 150_000).reshape(-1, 3) * 977, np.array([5, -6])
    path = ezpc.write_inp(tmp_path / "w.inp", first, second)
    weights = ezpc.read_weights(path, {"filters": first.shape, "bias": (2,)}, scale=10)
    np.testing.assert_array_equal(weights["filters"].values, first)
    assert (weights["bias"].values.tolist(), weights["bias"].scale) == ([5, -6], 10)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", r"holds 0 numbers, but the shape \(2, 2\) takes 4"),
        (b"1 2 3 4 5", "holds 5 numbers"),
        (b"1 2\n3 0.5", "line 2: '0.5' is not a whole number"),
        (b"1,2,3,4", "'1,2,3,4' is not a whole number"),
        (b"1 2 3 1_0", "'1_0' is not"),
        (b"1 2 3 4-", "'4-' is not"),
        (b"1 2 3 \x1b[2J", r"'\\x1b\[2J' is not"),
        (b"1 2\n\n3 2147483648", "line 3: '2147483648' does not fit a word of 32 bits"),
        ("1 2 3 4".encode("utf-16"), "save it as ASCII or UTF-8"),
        (b"1 2 3 " + b"9" * 5000, "is not a whole number"),
        (b"7" * 3_000_000, "holds no spaces"),
        (b"7 " * 3_000_000, "takes at most 4"),
    ],
    ids=range(12),
)
def test_bad_files(tmp_path, content, words):
    (tmp_path / "x.inp").write_bytes(content)
    with pytest.raises(mpc.InputError, match=words):
        ezpc.read_inp(tmp_path / "x.inp", (2, 2), ring=32)


def test_missing_and_oversized_files(tmp_path, monkeypatch):
    for path in (tmp_path / "none.inp", tmp_path):
        with pytest.raises(mpc.InputError, match="cannot be read"):
            ezpc.read_inp(path)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 4)
    with pytest.raises(mpc.InputError, match="the limit"):
        ezpc.read_inp(ezpc.write_inp(tmp_path / "x.inp", np.arange(9)))


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: x * x + x, mpc.InputError, "scales 24 and 12"),
        (lambda x: ezpc.concatenate([x, ezpc.scale_up(x, 3)]), mpc.InputError, "scales 12 and 15"),
        (lambda x: x + ones(6, ring=32), mpc.InputError, "64 and 32 bits"),
        (lambda x: x + ones(5), mpc.ShapeError, r"\(1, 4, 4, 6\) and \(5,\)"),
        (lambda x: x @ ones(5, 2), mpc.ShapeError, r"\(1, 4, 4, 6\) and \(5, 2\)"),
        (lambda x: ezpc.conv(x, ones(3, 3, 2, 8), groups=4), mpc.ShapeError, "4 groups do not divide 6 channels"),
        (lambda x: ezpc.conv(x, ones(5, 3, 6, 8)), mpc.ShapeError, r"output size \(0, 2\)"),
        (lambda x: ezpc.conv_transpose(x, ones(8, 3, 1, 6), 2), mpc.ShapeError, r"output size \(0, 5\)"),
        (lambda x: ezpc.avg_pool(x, 5), mpc.ShapeError, r"output size \(0, 0\)"),
        (lambda x: ezpc.max_pool(x, 2, 1, 2, ignore_padding=True), mpc.ShapeError, "holds no element"),
        (lambda x: ezpc.fused_batch_norm(x, ones(4), ones(6), 12), mpc.ShapeError, r"\(4,\) and a bias \(6,\)"),
        (lambda x: ezpc.scale_down(x, 64), mpc.InputError, "0 to 63 bits, not 64"),
        (lambda x: ezpc.divide(x, 0), mpc.InputError, "other than 0"),
        (lambda x: x * 0.5, mpc.InputError, "Words.from_real"),
        (lambda x: mpc.functional.maximum(x, 0), mpc.InputError, "exact words cannot meet real"),
        (lambda x: x if x > 0 else -x, mpc.UnsupportedModelError, "never branches"),
        (lambda x: x + 2**63, mpc.RangeError, "does not fit a signed word of 64 bits"),
    ],
)
def test_mistakes_in_a_program(function, error, words):
    with pytest.raises(error, match=words):
        mpc.trace(function, ones(1, 4, 4, 6))


@pytest.mark.parametrize(
    ("given", "ring", "words"),
    [
        (ones(2, ring=32), 64, "int32 words, but the ring has 64 bits"),
        (ones(2, ring=64), 32, "takes words of 32 bits at scale 12, but got words of 64 bits"),
        (ones(2, scale=15, ring=32), 32, "at scale 12, but got words of 32 bits at scale 15"),
        (np.ones(2), 32, "but got reals"),
    ],
)
def test_inputs_of_another_scale_or_ring(given, ring, words):
    with pytest.raises(mpc.InputError, match=words):
        run_securely(mpc.trace(ezpc.relu, ones(2, ring=32)), {"x": given}, ring=ring)


def test_an_exact_program_has_no_formats_and_no_float_model():
    model, sample = mpc.trace(ezpc.relu, ones(2)), {"x": ones(2)}
    with pytest.raises(mpc.InputError, match="leave out --calibrate"):
        run_securely(model, sample, calibrate=[sample])
    with pytest.raises(mpc.InputError, match="no float model"):
        float_outputs(model, sample)


def test_only_an_exact_program_wraps():
    large = np.array([2**30, 3])
    exact = run_securely(mpc.trace(lambda x: x * x * x, ones(2)), {"x": large})["output"]
    assert exact.tolist() == [0, 27]
    with pytest.raises(mpc.RangeError):
        run_securely(mpc.trace(lambda x: x * x * x, large), {"x": large})
