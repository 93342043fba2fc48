import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpc_runtime.data import cells, csv_files, tables
from mpc_runtime.data.description import Description
from mpc_runtime.data.readers import InputFiles
from mpc_runtime.data.tables import TableOptions
from mpc_runtime.errors import InputError, MpcError
from mpc_runtime.model.plan import Port

COLUMNS = ("age", "body weight", "income")
VALUES = [[34, 71.5, 12000], [58, -0.25, 1234.5]]
PORT = Port(name="x", value=0, dtype="float32", shape=("batch", 3))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, ports=(PORT,), columns=(), suffix=".csv", **options):
        path = folder / f"table{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return InputFiles([str(path)], Description(columns=columns), TableOptions(**options)).read(ports)

    return read


SAVED_AS = {
    "clean": "age,body weight,income\n34,71.5,12000\n58,-0.25,1234.5\n",
    "windows": "\ufeffage,body weight,income\r\n34,71.5,12000\r\n58,-0.25,1234.5",
    "old mac": "age,body weight,income\r34,71.5,12000\r58,-0.25,1234.5\r",
    "german": "sep=;\nage;body weight;income\n34;71,5;12.000\n58;-0,25;1.234,5\n",
    "french": "age\tbody weight\tincome\n34\t71,5\t12\u202f000\n58\t\u22120,25\t1\u202f234,5\n",
    "grouped": 'age,body weight,income\n34,71.5,"12,000"\n58,-0.25,"1,234.5"\n',
    "titled": "Patients,,,\n,,,\nage,body weight,income,\n34,71.5,1.2E+04,\n  \n58,-0.25,1234.5,\n,,,\n",
    "retyped": ' Age , Body_Weight , "INCOME"\n 34 , 71.5 , "12000"\n+58, -.25, 1234.5\n',
}


@pytest.mark.parametrize("columns", [(), COLUMNS])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it_gives_the_clean_values(read, form, columns):
    assert read(SAVED_AS[form], columns=columns).whole()["x"].tolist() == VALUES


@pytest.mark.parametrize("text", ["34,71.5,12000\n58,-0.25,1234.5\n", "34;71,5;12000\n58;-0,25;1234,5\n"])
def test_a_first_row_of_numbers_is_data(read, text):
    assert read(text).whole()["x"].tolist() == VALUES


def test_columns_are_matched_by_name_and_ids_stay_text(read):
    text = "income,note,id,age,body weight\n12000,a,007,34,71.5\n1234.5,b,1e3,58,-0.25\n"
    dataset = read(text, columns=COLUMNS, id_column="id")
    assert (dataset.whole()["x"].tolist(), dataset.ids) == (VALUES, ["007", "1e3"])


def test_the_unnamed_index_of_pandas_can_be_the_id(read):
    dataset = read(",a,b,c\n7,34,71.5,12000\n9,58,-0.25,1234.5\n", id_column="")
    assert (dataset.whole()["x"].tolist(), dataset.ids) == (VALUES, ["7", "9"])


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_json_records_are_a_table(read, suffix):
    records = [dict(zip(COLUMNS[::-1], row[::-1], strict=True), id=number) for number, row in enumerate(VALUES)]
    text = json.dumps(records) if suffix == ".json" else "\r\n".join(map(json.dumps, records)) + "\r\n\r\n"
    dataset = read("\ufeff" + text, columns=COLUMNS, suffix=suffix, id_column="id")
    assert (dataset.whole()["x"].tolist(), dataset.ids) == (VALUES, ["0", "1"])


def test_several_inputs_take_the_columns_of_their_names_with_text_and_gaps_intact(read):
    kinds = {"count": "int64", "city": "string", "dose": "float32"}
    ports = [Port(name=name, value=0, dtype=dtype, shape=("batch", 1)) for name, dtype in kinds.items()]
    tensors = read("dose,city,count\nNA,Köln,9007199254740993\n2,01,3.0\n", ports).whole()
    assert tensors["count"].tolist() == [[9007199254740993], [3]]
    assert tensors["city"].tolist() == [["Köln"], ["01"]]
    np.testing.assert_array_equal(tensors["dose"], [[np.nan], [2]])


def test_bad_rows_fail_alone_and_their_values_are_not_quoted(read, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 6)
    dataset = read("a,b,c\n1,2,3\n4,secret,6\n7,8\n1,2,3,4\n1_0,2,3\n9,TRUE,\n")
    rows, tensors, failures = dataset.take(range(6))
    assert rows == [0, 5]
    np.testing.assert_array_equal(tensors["x"], [[1, 2, 3], [9, 1, np.nan]])
    assert failures == {
        1: "line 3, column 'b' is not a number",
        2: "line 4 has 2 cell(s), not 3",
        3: "line 5 has 4 cell(s), not 3",
        4: "line 6, column 'a' is not a number",
    }


BODY = "id,age,body weight,income\na,34,71.5,12000\nb,58,,1234.5\nc,41,80.26,900\n"


@pytest.mark.parametrize("id_column", ["id", None])
@pytest.mark.parametrize(
    "last",
    [
        "Total,133,151.76,14134.5",
        "Grand Total:,,,14134.5",
        ",133,151.8,14135",
        "Yhteensä,,,14134.5",
        "Average,44,76,4712",
    ],
)
def test_a_row_of_totals_is_not_scored(read, last, id_column):
    dataset = read(BODY + last, columns=COLUMNS, id_column=id_column)
    assert list(dataset.failures) == [3] and "line 5 is a row of totals" in dataset.failures[3]


def test_a_subtotal_is_known_by_its_id(read):
    assert list(read(BODY + "Subtotal,133,151.76,14134.5\nd,1,2,3", columns=COLUMNS, id_column="id").failures) == [3]


@pytest.mark.parametrize(
    "text", ["1,2,3\n2,4,6\n3,6,9", "1,0,0\n0,1,0\n0,0,1\n1,1,1", "0,0,0\n" * 5, "1,1,1\n1,1,1\n1,1,1\n3,3,4"]
)
def test_examples_that_are_nearly_totals_are_scored(read, text):
    assert not read(text).failures


def test_an_order_that_nothing_confirms_is_never_taken_in_silence(read):
    text = SAVED_AS["clean"]
    assert "'age', 'body weight', 'income'" in read(text).notes[0]
    with pytest.raises(InputError, match=r"--columns .* --by-position"):
        read(text, knows_model=False)
    for vouched in (read(text, knows_model=False, by_position=True), read(text, columns=COLUMNS, knows_model=False)):
        assert (vouched.whole()["x"].tolist(), vouched.notes) == (VALUES, [])


@pytest.mark.parametrize(("text", "suffix"), [("x1,x10,x2\n1,2,3", ".csv"), ('[{"a": 1, "b": 2, "c": 3}]', ".json")])
def test_an_order_that_may_come_from_sorting_stops_even_the_owner(read, text, suffix):
    with pytest.raises(InputError, match="--by-position"):
        read(text, suffix=suffix)


def test_numbered_columns_confirm_their_own_order(read):
    assert not read("r0c1,r0c10,r1c0\n1,2,3", knows_model=False).notes


def test_a_decimal_comma_does_not_change_the_numbers_of_json(read):
    dataset = read('{"age": 1.234, "body weight": 2, "income": 3}', columns=COLUMNS, suffix=".json", decimal_mark=",")
    assert dataset.whole()["x"].tolist() == [[1.234, 2, 3]]


@pytest.mark.parametrize("text", ['{"age": {"0": 34}, "income": {"0": 1}}', '{"age": [34], "income": [1]}'])
def test_other_layouts_of_a_table_in_json_get_advice(read, text):
    with pytest.raises(InputError, match="orient='records'"):
        read(text, columns=COLUMNS, suffix=".json")


@pytest.mark.parametrize("depth", [65, 1_000_000])
def test_deep_json_is_refused(read, depth):
    with pytest.raises(InputError, match="nested"):
        read("[" * depth + "1" + "]" * depth, suffix=".json")


def test_whole_numbers_are_never_rounded(read):
    dataset = read("a\n1.5\nNA\n1e30\n2e3\n", [Port(name="x", value=0, dtype="int64", shape=("batch",))])
    rows, tensors, _ = dataset.take(range(4))
    assert (rows, tensors["x"].tolist()) == ([3], [2000])


@pytest.mark.parametrize(
    ("text", "option", "settled"),
    [
        ("a;b;c\n1,234;2;3\n", {"decimal_mark": ","}, [[1.234, 2, 3]]),
        ("a;b;c\n1.234;2;3\n", {"decimal_mark": ","}, [[1234, 2, 3]]),
        ('a,b,c\n"1,234",2,3\n', {"decimal_mark": "."}, [[1234, 2, 3]]),
        ("0,1,2\n4,5,6\n", {"header": True}, [[4, 5, 6]]),
        ("0,1,2\n4,5,6\n", {"header": False}, [[0, 1, 2], [4, 5, 6]]),
        ("age,2020,2021\n4,5,6\n", {"header": True}, [[4, 5, 6]]),
    ],
)
def test_a_doubt_stops_the_job_until_an_option_settles_it(read, text, option, settled):
    with pytest.raises(InputError, match="--header" if "header" in option else "--decimal"):
        read(text)
    assert read(text, **option).whole()["x"].tolist() == settled


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("age,income\n1,2\n", COLUMNS, "no column 'body weight'"),
        ("age,age,body weight,income\n1,2,3,4\n", COLUMNS, "more than one column 'age'"),
        ("1,2,3\n", COLUMNS, "no header line"),
        ("id,a,b,c\n1,2,3,4\n", (), "gives 4 value.* takes 3.*--id-column"),
        (",a,b\n0,2,3\n", (), "column with no name"),
        ("a;b;c\n0.5;0,5;1\n", (), "both decimal points and decimal commas"),
        ('a,b,c\n1,"2,3\n4,5,6\n', (), "line 3.*quotes"),
        ("a,b,c\n", (), "no rows"),
        ("", (), "is empty"),
        ("a,b,c\n1,2,3\n".encode("utf-16"), (), "not UTF-8"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(read, content, columns, message):
    with pytest.raises(InputError, match=message):
        read(content, columns=columns)


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (csv_files, "MAX_TABLE_BYTES"),
        (csv_files, "MAX_LINE_CHARACTERS"),
        (csv_files, "MAX_COLUMNS"),
        (cells, "MAX_ROWS"),
    ],
)
def test_limits(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match=r"split it|use a \.npy"):
        read("1,2,3\n" * 5)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=3), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
)
def test_any_numbers_come_back_exactly_or_the_file_is_in_doubt(read, values, separator, mark):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(
        [COLUMNS, *([repr(x).replace(".", mark) for x in row] for row in values)]
    )
    try:
        dataset = read(text.getvalue())
    except InputError as error:
        assert "--decimal" in str(error)
        dataset = read(text.getvalue(), decimal_mark=mark)
    assert dataset.whole()["x"].tolist() == values


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.text('01a.,;"\n\r\t -e\0[]{}:', max_size=40),
    st.sampled_from([".csv", ".json", ".jsonl"]),
    st.sampled_from([None, "a", ""]),
)
def test_any_text_gives_rows_or_a_clear_error(read, text, suffix, id_column):
    try:
        dataset = read(text, suffix=suffix, id_column=id_column)
    except MpcError as error:
        assert "table" in str(error) or "input" in str(error)
    else:
        assert dataset.tensors["x"].shape == (len(dataset), 3)
