"""Small inputs that ask for a great deal are refused, within a cap on memory and on processor time."""

import hashlib
import struct
import time
from contextlib import contextmanager

import onnx
import pytest
from mutation import memory_cap

import mpc_runtime as mpc
from mpc_runtime.model.loading import load_model
from mpc_runtime.model.options import Options
from mpc_runtime.model.plan import MAX_PLAN_BYTES, Plan, Request
from mpc_runtime.service.formats.container import MAGIC

_SECONDS = 20  # several times what the slowest takes; without the limits, these take hours


@contextmanager
def refused(message):
    began = time.process_time()
    with memory_cap(3 << 29), pytest.raises(mpc.MpcError, match=message):
        yield
    assert time.process_time() - began < _SECONDS


def model(body, constants="int64 zero = {0}", x="float[1, 4]", functions=""):
    text = f'<ir_version: 9, opset_import: ["": 20, "own": 1]> g ({x} x) => (y) <{constants}> {{ {body} }} {functions}'
    return onnx.parser.parse_model(text)


def repeated(count, pattern):
    return " ".join(pattern.replace("NOW", str(n)).replace("NEXT", str(n + 1)) for n in range(count))


def loop(body, trips):
    trip = f"t (int64 i, bool go, float[1, n] v) => (bool on, float[1, m] w) {{ on = Identity(go) {body} }}"
    return model(f"y = Loop<body = {trip}>(trips, , x)", f"int64 trips = {{{trips}}}")


FUNCTION = '<domain: "own", opset_import: ["": 20, "own": 1]>'
RANKS = f"s0 = Cast<to=7>(x) {repeated(40, 'sNEXT = Gather(sNOW, sNOW)')} y = Cast<to=1>(s40)"
MODELS = {
    "a huge input": (model("y = Relu(x)", x="float[65536, 65536]"), "limit of 536870912 elements"),
    "a huge constant": (model("c = ConstantOfShape(s) y = Add(x, c)", "int64[2] s = {100000000, 4}"), "not store"),
    "many constants": (
        model(repeated(500, "cNOW = ConstantOfShape(s)") + " y = Relu(x)", "int64[1] s = {16777216}"),
        "not store",
    ),
    "a text that doubles": (
        model(repeated(40, "sNEXT = StringConcat(sNOW, sNOW)") + " y = Relu(x)", 'string[1] s0 = {"ab"}'),
        "StringConcat",
    ),
    "a huge expansion": (model("y = Expand(x, s)", "int64[2] s = {4000000000, 4}"), "past the limit"),
    "a secret that doubles": (
        model(f"s0 = Relu(x) {repeated(40, 'sNEXT = Concat<axis=1>(sNOW, sNOW)')} y = Relu(s40)"),
        "over 536870912 elements",
    ),
    "a shape that doubles": (
        model(f"s0 = Shape(x) {repeated(40, 'sNEXT = Concat<axis=0>(sNOW, sNOW)')} y = Cast<to=1>(s40)"),
        "limit of 33554432",
    ),
    "a rank that doubles": (model(RANKS), "axes"),
    "a rank that doubles in a branch": (
        model(f"y = If<then_branch = a () => (y) {{ {RANKS} }}, else_branch = b () => (x) {{ }}>(c)", "bool c = {1}"),
        "axes",
    ),
    "a huge public sum": (
        model(
            "n = Size(x) a = Expand(n, s) b = Transpose(a) c = Add(a, b) y = Cast<to=1>(c)", "int64[2] s = {1, 99999}"
        ),
        "limit of 33554432",
    ),
    "a huge range": (
        model("n = Size(x) m = Mul(n, k) c = Range(n, m, n) y = Cast<to=1>(c)", "int64 k = {100000000}"),
        "limit of 33554432",
    ),
    "many parts": (model("y, z = Split<axis=1, num_outputs=500000000>(x)"), "limit is 200000"),
    "an endless loop": (loop("w = Identity(v)", 2**62), "20000 trips"),
    "a loop that doubles": (loop("w = Concat<axis=1>(v, v)", 100), "over 536870912 elements"),
    "a recursive function": (model("y = own.F(x)", functions=f"{FUNCTION} F (a) => (b) {{ b = own.F(a) }}"), "nest"),
    "functions that double": (
        model(
            "y = own.F0(x)",
            functions=repeated(30, f"{FUNCTION} FNOW (a) => (b) {{ c = own.FNEXT(a) b = own.FNEXT(c) }}"),
        ),
        "limit is 200000",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_small_model_that_asks_too_much(name):
    source, message = MODELS[name]
    with refused(message):
        load_model(source, Options())


@pytest.mark.parametrize("depth", [33, 400])
def test_branches_in_branches(depth):
    source = model("y = Relu(x)", "bool yes = {1}")
    node = source.graph.node[0]
    for _ in range(depth):
        node.op_type = "If"
        node = node.attribute.add(name="then_branch", type="GRAPH").g.node.add(input=["yes"], output=["y"])
    with refused("nest over 32"):
        load_model(source, Options())


def test_tensors_that_all_name_one_large_file(tmp_path):
    source = model("y = Relu(x)")
    with (tmp_path / "data").open("wb") as file:
        file.truncate(1 << 30)
    for number in range(100):
        tensor = source.graph.initializer.add(name=f"w{number}", data_type=1, dims=[1 << 28], data_location="EXTERNAL")
        tensor.external_data.add(key="location", value="data")
    (tmp_path / "model.onnx").write_bytes(source.SerializeToString())
    with refused("the same bytes"):
        load_model(tmp_path / "model.onnx", Options())


@pytest.mark.parametrize(
    ("name", "start", "read", "message"),
    [
        ("model.onnx", b"", lambda path: load_model(path, Options()), "over 2 GiB"),
        ("x.inp", b"", mpc.ezpc.read_inp, "over 8 GiB"),
        ("cluster.toml", b"", mpc.list_certificates, "larger than 4 MiB"),
        ("model.card", MAGIC + struct.pack("<IIQ", 1, 1 << 31, (1 << 34) - (1 << 31) - 56), mpc.read_card, "damaged"),
    ],
    ids=["model", "inp", "cluster file", "header"],
)
def test_a_file_of_16_gib(tmp_path, name, start, read, message):
    with (tmp_path / name).open("wb") as file:
        file.write(start)
        file.truncate(1 << 34)  # a hole, which takes no room
    with refused(message):
        read(tmp_path / name)


def test_json_that_is_too_long_or_too_deep(tmp_path):
    deep = b"[" * 1_000_000
    header = b'{"kind": "model card", "notes": {"a": ' + deep
    card = MAGIC + struct.pack("<IIQ", 1, len(header), 0) + header
    (tmp_path / "card").write_bytes(card + hashlib.sha256(card).digest())
    (tmp_path / "cluster.toml").write_bytes(b"lanes = " + deep)
    with refused("header is not valid"):
        mpc.read_card(tmp_path / "card")
    with refused("not valid"):
        mpc.list_certificates(tmp_path)
    with refused("corrupt"):
        Plan.from_bytes(b'{"version": 1, "nodes": [{"attributes": {"a": ' + deep)
    with refused("corrupt"):
        Request.from_bytes(b'{"shapes": ' + deep)
    with refused("the limit is"):
        Plan.from_bytes(bytes(MAX_PLAN_BYTES + 1))
