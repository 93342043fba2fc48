"""2pc-dealer on real parties. A client from `mpc.connect` gets only what the test has dealt."""

import json
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from harness import assert_right, eventually, expected, free_address, mlp, raw_session, rows, state
from support import f32, make_model, onnx_runtime

import mpc_runtime as mpc
from mpc_runtime.cli.root import root
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.model.plan import Request
from mpc_runtime.model.runner import estimate
from mpc_runtime.service import wire
from mpc_runtime.service.formats.arrays import Body
from mpc_runtime.service.party.stock import Series
from mpc_runtime.service.party_pb2 import Call, Empty

MODEL = mlp()


@pytest.fixture(scope="module")
def pair():
    with mpc.LocalCluster("2pc-dealer", clients=["alice", "bob"]) as cluster:
        yield cluster


class Served:
    def __init__(self, cluster, client, name):
        self.cluster, self.client, self.name = cluster, client, name

    def deploy(self, model=MODEL, **options):
        self.cluster.deploy(model, self.name, **options)
        self.model = self.client.model(self.name)

    def deal(self, units, **options):
        return mpc.deal(self.cluster.folder / "dealer", self.name, units, **options)

    def units(self, party):
        return sorted((state(self.cluster, party) / "models" / self.name).rglob("*.unit"))

    def ids(self, party):
        return [path.stem for path in self.units(party)]

    def serves(self, count=1, seed=1):
        result = self.model.infer(rows(count, seed), timeout=30)
        assert_right(result, MODEL, rows(count, seed))
        return result.stats

    def is_out(self):
        with pytest.raises(mpc.MaterialError, match=f"mpc-runtime deal DIR {self.name} --units N --shape x=1,16"):
            self.serves()


@pytest.fixture
def served(pair, request):
    pair.wait()
    with mpc.connect(pair.folder / "client") as client:
        served = Served(pair, client, f"m{abs(hash(request.node.name))}")
        served.deploy()
        yield served


def test_a_local_cluster_deals_for_itself_and_sends_what_was_declared(pair, tmp_path):
    remote = pair.deploy(MODEL)
    result = remote.infer(rows(5))
    assert_right(result, MODEL, rows(5))
    cost, live = (estimate(remote.plan, PROTOCOLS[name], Request({"x": (5, 16)})) for name in ("2pc-dealer", "3pc"))
    assert (result.stats.bytes_sent, result.stats.rounds) == (cost.bytes_sent, cost.rounds)
    assert cost.bytes_sent < live.bytes_sent / 2 and len(pair.pids) == 2
    request_id = pair.client.submit(remote.share_input(rows(), tmp_path))
    assert_right(mpc.reconstruct(pair.client.fetch(request_id, tmp_path)), MODEL, rows())


def test_a_local_cluster_deals_for_a_joint_request(pair):
    def larger(a, b):
        return {"y": a.maximum(b)}

    def join(client, name, values):
        terms = {"program": larger, "senders": {"a": "alice", "b": "bob"}, "receivers": {"y": ["alice", "bob"]}}
        model = pair.clients[client].model("larger")
        return model.infer_jointly(request_id, {name: f32(values)}, wait=30, **terms).outputs["y"]

    pair.deploy(larger, "larger", example_inputs=(mpc.Input(["n"]), mpc.Input(["n"])))
    request_id = mpc.new_request_id()
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(join, ["alice", "bob"], "ab", [[1, 5], [3, 2]]))
    np.testing.assert_allclose(answers, [[3, 5], [3, 5]], atol=1e-4)


@pytest.mark.filterwarnings("ignore::mpc_runtime.PublicInputWarning")
def test_material_is_for_one_value_of_a_public_input(served):
    inputs = {**rows(2), "shape": np.array([4, 8])}
    model = make_model("h = Relu(x) y = Reshape(h, shape)", inputs, outputs="float[a, b] y")
    served.deploy(model, public_inputs=["shape"])
    with pytest.raises(mpc.InputError, match="is public"):
        served.deal(1)
    served.deal(1, public={"shape": [4, 8]})
    with pytest.raises(mpc.MaterialError, match=r"--public 'shape=\[8, 4\]'"):
        served.model.infer({**inputs, "shape": np.array([8, 4])})
    assert_right(served.model.infer(inputs), model, inputs)


def test_material_runs_out_and_is_topped_up(served):
    served.is_out()
    dealt = served.deal(2)
    assert dealt.size == sum(path.stat().st_size for party in (0, 1) for path in served.units(party))
    assert mpc.inspect_file(served.units(0)[0]).kind == "material"
    served.serves()
    stock = [each for each in served.client.status(bandwidth=False).stock if each.model == served.name]
    assert [(each.party, each.shapes, each.units) for each in stock] == [(0, "x[1, 16]", 1), (1, "x[1, 16]", 1)]
    served.serves()
    assert not served.units(0) and not served.units(1)
    assert not [path for party in (0, 1) for path in state(served.cluster, party).glob(".*.partial")]
    served.is_out()
    served.deal(1)
    served.serves()


def test_a_batch_takes_a_unit_for_each_row_in_the_rounds_of_one(served):
    served.deal(13)
    one, twelve = served.serves(1), served.serves(12)
    assert twelve.rounds <= one.rounds + 2 and not served.units(0)


def test_a_batch_mixes_units_and_fills_the_last(served):
    served.deal(3, rows=4)
    served.deal(1)
    with pytest.raises(mpc.MaterialError, match=r"3 for x\[4, 16\]"):
        served.serves(14)
    served.serves(5)
    assert len(served.units(0)) == 2
    inputs = rows(7)
    inputs["x"][5] = 32000
    with pytest.raises(mpc.RangeError) as failure:
        served.model.infer(inputs)
    assert failure.value.rows == [5] and not served.units(1)
    kept = np.arange(7) != 5
    np.testing.assert_allclose(failure.value.outputs["y"][kept], expected(MODEL, inputs)[kept], atol=1e-3)


def test_a_model_that_mixes_rows_is_never_cut(served):
    model = make_model("y = Softmax<axis=0>(x)", rows(), dynamic=True)
    served.deploy(model)
    served.deal(3)
    with pytest.raises(mpc.MaterialError):
        served.model.infer(rows())
    served.deal(1, rows=3)
    assert_right(served.model.infer(rows()), model, rows())


def test_a_short_sequence_is_padded_only_as_its_owner_declared(served):
    model = make_model("m = ReduceMax<axes=[1]>(x) y = Sub(x, m)", rows(), opset=13, dynamic=True)
    for port in (model.graph.input[0], model.graph.output[0]):
        port.type.tensor_type.shape.dim[1].dim_param = "length"
    del model.graph.value_info[:]
    inputs = {"x": f32([[-3, -1, -2], [4, 6, 5]])}
    served.deploy(model)
    with pytest.raises(mpc.InputError, match="--shape x="):
        served.deal(2)
    served.deal(2, shapes={"x": (1, 8)})
    with pytest.raises(mpc.MaterialError, match=r"--shape x=2,3.*`--padding x=VALUE`"):
        served.model.infer(inputs)
    served.deploy(model, padding={"x": -1000})
    assert not served.units(0)
    served.deal(2, shapes={"x": (1, 8)})
    np.testing.assert_allclose(served.model.infer(inputs).outputs["y"], expected(model, inputs), atol=1e-3, strict=True)


def attention():
    """One head over embedded tokens, and the mean of the positions that the mask keeps."""
    rng, ids = np.random.default_rng(0), np.zeros((1, 5), np.int64)
    weights = {"table": f32(rng.normal(size=(20, 8))), "w": f32(rng.normal(size=(8, 8)) / 4)}
    body = """
        one = Constant<value_float=1.0>() low = Constant<value_float=-10000.0>() axis = Constant<value_ints=[1]>()
        e = Gather(table, input_ids) q = MatMul(e, w) k = Transpose<perm=[0, 2, 1]>(e) s = MatMul(q, k)
        kept = Cast<to=1>(attention_mask) row = Unsqueeze(kept, axis) hidden = Sub(one, row) bias = Mul(hidden, low)
        masked = Add(s, bias) p = Softmax(masked) y = MatMul(p, e) pooled = MatMul(row, y)
    """
    model = make_model(body, {"input_ids": ids, "attention_mask": ids}, weights, outputs="y, pooled", dynamic=True)
    for port in (*model.graph.input, model.graph.output[0]):
        port.type.tensor_type.shape.dim[1].dim_param = "length"
    del model.graph.value_info[:]
    return model


def test_a_transformer_is_padded_behind_its_mask_from_the_command_line(served, tmp_path):
    model, folder, padding = attention(), served.cluster.folder, "--padding input_ids=0 --padding attention_mask=0"
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    for command in (
        f"deploy {folder}/owner {tmp_path}/model.onnx --name {served.name} {padding}",
        f"deal {folder}/dealer {served.name} --units 3 --shape input_ids=1,12 --shape attention_mask=1,12",
    ):
        assert CliRunner().invoke(root, command.split()).exit_code == 0
    for ids, mask in ([[3, 7, 19], [5, 1, 0]], [[1, 1, 1], [1, 1, 0]]), ([[9] * 11], [[1] * 11]):
        inputs = {"input_ids": np.array(ids), "attention_mask": np.array(mask)}
        outputs = served.client.model(served.name).infer(inputs).outputs
        for name, values in onnx_runtime(model, inputs).items():
            np.testing.assert_allclose(outputs[name], values, atol=5e-3, strict=True)


@pytest.mark.parametrize(
    ("padding", "message"),
    [
        ({"mask": 0}, "the inputs that can are .'input_ids', 'attention_mask'."),
        ({"input_ids": 0.5}, "cannot be padded with 0.5"),
        ({"input_ids": float("nan")}, "cannot be padded with nan"),
        ({"input_ids": 2**40}, "in its range"),
        ({"input_ids": "0"}, "a number for each"),
    ],
)
def test_padding_that_cannot_work_is_refused_when_the_model_is_shared(pair, padding, message):
    with pytest.raises(mpc.InputError, match=message):
        pair.deploy(attention(), padding=padding)


def test_concurrent_requests_spend_one_unit_each(served):
    def attempt(seed):
        try:
            return bool(served.serves(seed=seed))
        except mpc.MaterialError:
            return False

    served.deal(12)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(attempt, range(16))) == 12
    assert not served.units(0) and not served.units(1)


@pytest.mark.parametrize("party", [0, 1])
def test_a_party_restored_from_a_backup_uses_nothing_twice(served, party, tmp_path):
    folder = state(served.cluster, party) / "models" / served.name
    served.deal(3)
    shutil.copytree(folder, tmp_path / "backup")
    served.serves(2)
    served.deal(1)  # the backup lacks this one
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "backup", folder)
    served.serves()
    served.is_out()
    assert not served.units(0)
    served.deal(1)
    served.serves()
    assert not served.units(0) and not served.units(1)


def test_both_parties_restored_from_backups_use_nothing_twice(served, tmp_path):
    folders = [state(served.cluster, party) / "models" / served.name for party in (0, 1)]
    served.deal(3)
    for party, folder in enumerate(folders):
        shutil.copytree(folder, tmp_path / str(party))
    served.serves(2)
    for party, folder in enumerate(folders):
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / str(party), folder)
    served.deal(1)
    served.serves()
    assert not [path for folder in folders for path in folder.rglob("*") if path.suffix in (".unit", ".stamp")]
    served.is_out()


@pytest.mark.parametrize("first", [0, 1])
def test_a_request_between_two_rolled_back_disks_saves_the_marks_of_every_shape(served, first, tmp_path):
    folders = [state(served.cluster, party) / "models" / served.name for party in (0, 1)]

    def roll_back(party):
        shutil.rmtree(folders[party])
        shutil.copytree(tmp_path / str(party), folders[party])
        for path in served.units(party):  # a snapshot keeps the files' change times
            Series(path.parent).stamp(path.stem)

    served.deal(1)
    served.deal(1, rows=4)
    for party, folder in enumerate(folders):
        shutil.copytree(folder, tmp_path / str(party))
    served.serves(1)
    roll_back(first)
    served.serves(4)
    roll_back(1 - first)
    served.is_out()


def test_a_party_killed_in_a_request_has_spent_its_unit(served):
    cluster, address, deep = served.cluster, free_address(), mlp(layers=150)
    served.deploy(deep)
    served.deal(2)
    spare = served.ids(1)[1:]

    with ThreadPoolExecutor(1) as pool:
        attempt = pool.submit(served.model.infer, rows(1), timeout=30)
        eventually(lambda: served.ids(1) == spare)
        cluster.process(1).kill()
        attempt.exception()
    cluster.start_party(1, metrics=address)
    cluster.wait()
    eventually(lambda: served.client.status(bandwidth=False).healthy)
    assert served.ids(1) == spare and not list(state(cluster, 1).glob(".*.partial"))
    metrics = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics", timeout=10)
    assert f'mpc_material_units{{model="{served.name}",shapes="x[1, 16]"}} 1.0' in metrics.read().decode()
    served.model.infer(rows(1), timeout=30)
    served.is_out()


def upload(cluster, member, party, data):
    with raw_session(cluster.folder / member, party) as stream:
        wire.ask(stream, Call(add_material=Empty()), Body.of(data))


def test_parties_refuse_material_that_is_not_theirs_or_not_new(served):
    served.deal(1)
    cluster, unit = served.cluster, served.units(0)[0].read_bytes()
    with pytest.raises(mpc.RefusedError, match="is for party 0"):
        upload(cluster, "dealer", 1, unit)
    with pytest.raises(mpc.RefusedError, match="role dealer"):
        upload(cluster, "owner", 0, unit)
    with pytest.raises(mpc.RefusedError, match="altered"):
        upload(cluster, "dealer", 0, unit.replace(served.model.version.encode(), b"0" * 32))
    with pytest.raises(mpc.RefusedError, match="is for party 0 of lane 1"):
        upload(cluster, "dealer", 0, unit.replace(b'"lane":0', b'"lane":1'))
    served.serves()
    with pytest.raises(mpc.RefusedError, match="no newer than material that is spent"):
        upload(cluster, "dealer", 0, unit)
    served.is_out()
    served.deploy()
    with pytest.raises(mpc.StaleModelError):
        upload(cluster, "dealer", 0, unit)


def test_a_damaged_unit_fails_one_request(served):
    served.deal(2)
    data = bytearray(served.units(0)[0].read_bytes())
    data[-100] ^= 1
    served.units(0)[0].write_bytes(data)
    with pytest.raises(mpc.StorageError, match="damaged"):
        served.serves()
    served.serves()


def test_the_commands(served):
    def call(*words):
        return CliRunner().invoke(root, [words[0], str(served.cluster.folder / words[1]), *words[2:]])

    assert (
        json.loads(call("deal", "dealer", served.name, "--units", "2", "--shape", "x=3,16", "--json").stdout)["units"]
        == 2
    )
    assert f"{served.name} x[3, 16] 2 " in " ".join(call("status", "client", "--no-bandwidth").stdout.split())
    assert call("deal", "client", served.name, "--units", "1").exit_code == 7
    for wrong in ("x=3,5", "z=1", "x=0,16", "x=a", "3"):
        assert call("deal", "dealer", served.name, "--units", "1", "--shape", wrong).exit_code == 2
    with (
        mpc.connect(served.cluster.folder / "dealer") as dealer,
        pytest.raises(mpc.RefusedError, match="may not infer"),
    ):
        dealer.model(served.name).infer(rows())


def test_each_lane_has_its_own_material():
    with mpc.LocalCluster("2pc-dealer", lanes=2) as cluster, mpc.connect(cluster.folder / "client") as client:
        served = Served(cluster, client, "m")
        served.deploy()
        served.deal(1, lanes=[0])
        for party in (0, 1):
            shutil.copytree(
                state(cluster, party) / "models", cluster.folder / f"party{party}/state-1/models", dirs_exist_ok=True
            )
        outcomes = []
        for _ in range(3):
            try:
                outcomes.append(bool(served.serves()))
            except (mpc.RefusedError, mpc.PartyError):
                outcomes.append(False)
        assert outcomes.count(True) == 1
        served.deal(1)
        served.serves()
        served.serves()
        served.is_out()
