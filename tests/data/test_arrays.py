import io
import json
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpc_runtime.data import array_files
from mpc_runtime.data.description import IMAGE_PRESETS, Description
from mpc_runtime.data.files import read_names
from mpc_runtime.data.readers import InputFiles
from mpc_runtime.data.tables import TableOptions
from mpc_runtime.errors import InputError, ModelError
from mpc_runtime.model.plan import Port

X = Port(name="x", value=0, dtype="float32", shape=("batch", 2, 2))
Y = Port(name="y", value=0, dtype="int64", shape=("batch",))
VALUES = np.arange(12, dtype=np.float32).reshape(3, 2, 2) / 4


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*arguments, ports=(X,), **options):
    return InputFiles(arguments, table=TableOptions(**options)).read(ports)


def test_every_format_gives_the_same_tensor(tmp_path):
    np.save("a.npy", np.asfortranarray(VALUES).astype(">f8"))
    np.savez_compressed("b.npz", VALUES)
    (tmp_path / "c.json").write_text(json.dumps(VALUES.tolist()))
    (tmp_path / "d=1.JSON").write_text(json.dumps({"x": VALUES.tolist()}))
    np.savetxt("e.csv", VALUES.reshape(3, 4), delimiter=",")
    for argument in ("a.npy", "b.npz", "x=c.json", "d=1.JSON", "e.csv"):
        np.testing.assert_array_equal(read(argument).whole()["x"], VALUES)


def test_a_single_example_gets_its_batch_axis():
    np.save("a.npy", VALUES[1])
    np.testing.assert_array_equal(read("a.npy").whole()["x"], VALUES[1:2])


def test_several_inputs_come_from_one_archive_or_from_a_file_each(tmp_path):
    large = [2**62 + 1, 2, 3]
    np.savez("both.npz", y=large, x=VALUES, id=["a", "b", "c"])
    np.save("x.npy", VALUES)
    (tmp_path / "y.json").write_text(json.dumps(large))
    assert read("both.npz", ports=(X, Y), id_column="id").ids == ["a", "b", "c"]
    for arguments in (["both.npz"], ["y=y.json", "x=x.npy"], ["y=y.json", "x.npy"]):
        tensors = read(*arguments, ports=(X, Y)).whole()
        assert (tensors["x"].tolist(), tensors["y"].tolist()) == (VALUES.tolist(), large)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x.npy"], "use --input NAME=FILE"),
        (["x=x.npy"], "no file for input 'y'"),
        (["x=x.npy", "x=x.npy"], "given twice"),
        (["z=x.npy"], "no input 'z'"),
        (["x.npy", "x.npy"], "one file or folder for each input"),
        (["x=x.npy", "y=x.npy"], r"'y' must have shape \['batch'\]"),
        (["gone.npz"], "does not exist"),
    ],
)
def test_files_that_do_not_match_the_inputs(arguments, message):
    np.save("x.npy", VALUES)
    with pytest.raises(InputError, match=message):
        read(*arguments, ports=(X, Y))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[[1, 2], [3]]]", "equal lengths"),
        ('[[["a", 2], [3, 4]]]', "must be numbers"),
        ('{"x": [1], "x": [2]}', "one key twice"),
        ('{"z": [1]}', "no array 'x'"),
        ("[1,\n2,]", "line 2: not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_bad_json(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read("a.json")


def test_pickles_pipes_and_archives_that_unpack_too_large_are_refused(monkeypatch):
    np.save("objects.npy", np.array([{}], dtype=object))
    os.mkfifo("pipe.csv")
    np.savez_compressed("large.npz", np.zeros((100_000, 2, 2)))
    monkeypatch.setattr(array_files, "MAX_ARRAY_BYTES", 1 << 20)
    for name, message in {
        "objects.npy": "Python objects",
        "pipe.csv": "not a plain file",
        "large.npz": "limit is 1 MiB",
    }.items():
        with pytest.raises(InputError, match=message):
            read(name)


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from([np.save, np.savez, np.savez_compressed]), st.integers(0, 400), st.binary(max_size=2), st.booleans()
)
def test_a_damaged_array_file_gives_an_array_or_a_clear_error(tmp_path_factory, save, place, damage, cut):
    stream = io.BytesIO()
    save(stream, VALUES)
    whole = stream.getvalue()
    path = tmp_path_factory.getbasetemp() / "damaged.npy"
    path.unlink(missing_ok=True)
    path.write_bytes(whole[:place] + damage + (b"" if cut else whole[place + len(damage) :]))
    try:
        assert read(str(path)).whole()["x"].shape[1:] == (2, 2)
    except InputError as error:
        assert "damaged.npy" in str(error) or "input 'x'" in str(error)


def test_a_gap_in_a_list_of_labels_is_refused_since_it_would_shift_them(tmp_path):
    path = tmp_path / "labels.txt"
    path.write_bytes("\ufeffcat \r\ndog, small\r\n\r\n".encode())
    assert read_names(path) == ("cat", "dog, small")
    path.write_text("cat\n\ndog\n")
    with pytest.raises(InputError, match="line 2"):
        read_names(path)


def test_a_description_travels_as_json_notes():
    description = Description(("a", "b"), IMAGE_PRESETS["imagenet"], ("cat", "dog"))
    assert Description.from_notes(json.loads(json.dumps(description.to_notes()))) == description
    assert Description.from_notes({"author": "anyone"}) == Description()
    with pytest.raises(ModelError, match="upgrade"):
        Description.from_notes({"files": {"version": 2}})
