import shutil
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from harness import mlp, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import mpc_runtime as mpc
from mpc_runtime.service.files import CHUNK_BYTES, write_atomically
from mpc_runtime.service.formats import container, sealing
from mpc_runtime.service.formats.arrays import Body, decode_arrays, encode_arrays
from mpc_runtime.service.formats.headers import InputShare
from mpc_runtime.service.formats.reader import Reader
from mpc_runtime.service.trust.membership import Membership

quick = settings(max_examples=60, deadline=None, derandomize=True)
DTYPES = st.sampled_from([np.uint8, np.uint32, np.uint64, np.int64])
SHAPES = hnp.array_shapes(min_dims=0, min_side=0)
ARRAYS = st.dictionaries(st.text("ab/é ", min_size=1), hnp.arrays(DTYPES, SHAPES), min_size=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    mpc.init_cluster(folder)
    mpc.share_model(folder / "owner", mlp(), folder / "shared", "m")
    mpc.share_input(folder / "client", folder / "shared", rows(), folder / "shared")
    return folder


def reader(data, step=7):
    return Reader([data[start : start + step] for start in range(0, len(data), step)], len(data), "test")


def described(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


@quick
@given(ARRAYS)
def test_arrays_are_safetensors_both_ways(arrays):
    body = encode_arrays(arrays)
    ours = b"".join(body.chunks)
    assert len(ours) == body.size
    assert described(safetensors.numpy.load(ours)) == described(arrays)
    assert described(decode_arrays(reader(safetensors.numpy.save(arrays)))) == described(arrays)


def test_a_claimed_size_allocates_nothing():
    index = b'{"x":{"dtype":"U8","shape":[1000000000],"data_offsets":[0,1000000000]}}'
    tracemalloc.start()
    try:
        with pytest.raises(mpc.StorageError):
            decode_arrays(reader(len(index).to_bytes(8, "little") + index))
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@quick
@given(st.sampled_from(["party0.bundle", "party2.bundle", "model.card", "input1.share"]), st.data())
def test_any_flipped_bit_or_cut_is_noticed(folder, name, data):
    whole = (folder / "shared" / name).read_bytes()
    at = data.draw(st.integers(0, len(whole) - 1))
    flipped = whole[:at] + bytes([whole[at] ^ 1 << data.draw(st.integers(0, 7))]) + whole[at + 1 :]
    for damaged in (flipped, whole[:at], whole + b"\n"):
        (folder / "damaged").write_bytes(damaged)
        with pytest.raises((mpc.StorageError, mpc.InputError)):
            mpc.inspect_file(folder / "damaged")


def test_a_later_format_asks_for_an_upgrade(folder, tmp_path):
    whole = (folder / "shared/model.card").read_bytes()
    (tmp_path / "card").write_bytes(whole[:8] + b"\x02" + whole[9:])
    with pytest.raises(mpc.InputError, match=r"format 2.*upgrade"):
        mpc.read_card(tmp_path / "card")


def test_only_its_party_opens_a_share(folder):
    for member in ("party0", "party1", "party2", "client", "owner"):
        header, body = container.open_file(folder / "shared/input0.share", InputShare)
        identities = Membership(folder / member).view.identities
        if member == "party0":
            share = decode_arrays(sealing.unseal(identities, header, body))["x"]
            assert share.shape == (3, 16)
            assert share.tobytes()[:16] not in (folder / "shared/input0.share").read_bytes()
        else:
            with pytest.raises(mpc.RefusedError, match="not encrypted to this party"):
                sealing.unseal(identities, header, body)


@pytest.mark.parametrize("size", [1, CHUNK_BYTES - 16, CHUNK_BYTES - 15, 3 * CHUNK_BYTES])
def test_sealed_chunks_cannot_be_dropped_or_reordered(folder, size):
    view, plain = Membership(folder / "party0").view, np.random.default_rng(0).bytes(size)
    key, wrapped = sealing.new_key(view.cluster.party_certificates(0))
    header = InputShare("", "", "", "", b"", "", 0, wrapped)
    chunks = list(sealing.seal(key, header, Body.of(plain)).chunks)

    def opened(chunks):
        sealed = Reader(chunks, sum(map(len, chunks)), "test")
        return b"".join(container.rest_of(sealing.unseal(view.identities, header, sealed)).chunks)

    assert opened(chunks) == plain
    for changed in (chunks[:-1], [*chunks[1::-1], *chunks[2:]]) if len(chunks) > 1 else ():
        with pytest.raises(mpc.StorageError):
            opened(changed)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def chunks():
        yield b"new"
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "file", [b"old"])
    with pytest.raises(mpc.StorageError, match="No space left"):
        write_atomically(tmp_path / "file", chunks())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_inspecting_keys_shows_no_key(folder):
    kinds = [mpc.inspect_file(folder / "client" / name) for name in ("identity.pem", "certificate.pem", "cluster.toml")]
    assert [info.kind for info in kinds] == ["identity", "certificate", "cluster file"]
    assert kinds[0].details == {"certificates": [kinds[1].details]}
    assert (folder / "client/identity.pem").stat().st_mode & 0o777 == 0o600


def test_files_saved_on_windows_are_read(folder, tmp_path):
    for name in ("identity.pem", "certificate.pem", "cluster.toml"):
        text = (folder / "client" / name).read_text()
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert Membership(tmp_path).view.identity.certificate == Membership(folder / "client").view.identity.certificate
    assert mpc.add_certificate(tmp_path, tmp_path / "certificate.pem").name == "client"
    (tmp_path / "cluster.toml").write_text(text, encoding="utf-16")
    with pytest.raises(mpc.InputError, match="UTF-8"):
        mpc.connect(tmp_path)


@pytest.mark.parametrize(
    ("role", "name", "message"),
    [("client", "client", "not a renewal"), ("owner", "sly", "claims the role owner"), ("party0", "p", "claims")],
)
def test_a_certificate_cannot_grant_itself_more(folder, tmp_path, role, name, message):
    shutil.copy(folder / "cluster.toml", tmp_path)
    with pytest.raises(mpc.InputError, match=message):
        mpc.add_certificate(tmp_path, mpc.create_identity(tmp_path / "new", role, name))
    with pytest.raises(mpc.InputError, match="private key"):
        mpc.add_certificate(tmp_path, tmp_path / "new/identity.pem")
    assert mpc.list_certificates(tmp_path) == mpc.list_certificates(folder)


def test_setting_up_never_overwrites_and_says_what_is_wrong(folder, tmp_path):
    certificates = [folder / f"party{party}" for party in range(2)]
    attempts = {
        "exists": lambda: mpc.init_cluster(folder),
        "already holds": lambda: mpc.create_identity(folder / "client", "client"),
        "role party2": lambda: mpc.create_cluster(tmp_path / "c.toml", certificates, [["a:1", "b:1"]]),
        "HOST:PORT": lambda: mpc.init_cluster(tmp_path, addresses=[["a", "b:1"]]),
        "same address": lambda: mpc.init_cluster(tmp_path, addresses=[["a:1", "a:1"]]),
        "holds no identity": lambda: mpc.connect(folder),
        "give a party's": lambda: mpc.pending_models(folder / "client"),
        "unknown field `treads`": lambda: mpc.serve_party(folder / "party0", treads=2),
        "only an owner": lambda: mpc.share_model(folder / "client", mlp(), tmp_path),
        "not an option": lambda: mpc.share_model(folder / "owner", mlp(), tmp_path, rign=32),
        "JSON object": lambda: mpc.share_model(folder / "owner", mlp(), tmp_path, notes={"a": object()}),
    }
    for message, attempt in attempts.items():
        with pytest.raises(mpc.MpcError, match=message):
            attempt()
    assert list(tmp_path.iterdir()) == []
