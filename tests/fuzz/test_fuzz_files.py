"""Altered files, with their checksums, encryption and signatures made good again, so that those hide no code."""

import base64
import hashlib
import json
import re
import shutil
import struct
import tomllib

import msgspec
import numpy as np
import pytest
from mutation import campaign, changed, damaged, mutated

import mpc_runtime as mpc
from mpc_runtime.engines.protocols import PROTOCOLS
from mpc_runtime.engines.threads import run_parties
from mpc_runtime.model.plan import Request
from mpc_runtime.model.runner import LoadedModel
from mpc_runtime.service.formats import container, sealing
from mpc_runtime.service.formats.arrays import Body, decode_arrays, encode_arrays
from mpc_runtime.service.formats.headers import Bundle, InputShare, Material, OutputShare
from mpc_runtime.service.formats.material import Playback, Recording, new_unit_id
from mpc_runtime.service.party.settings import load_settings
from mpc_runtime.service.party.store import ModelStore
from mpc_runtime.service.trust.membership import Membership
from tests.support import f32, make_model

INPUTS = {"x": f32([[1, -2], [3, 4]])}
MODEL = make_model(
    "h = Gemm(x, w, b) y = Relu(h)", INPUTS, {"w": f32([[1, 2], [3, 4]]), "b": f32([1, 2])}, dynamic=True
)
FRAMES = [b"first", b"second frame"]
PREFIX = struct.Struct("<8sIIQ")


class Files:
    def __init__(self, folder):
        mpc.init_cluster(folder, protocol="2pc-dealer")
        self.folder, self.altered = folder, folder / "altered"
        self.views = {name: Membership(folder / name).view for name in ("party0", "party1", "dealer", "owner")}
        mpc.share_model(folder / "owner", MODEL, folder, "m", notes={"labels": ["a", "b"]})
        mpc.share_input(folder / "client", folder, INPUTS, folder)
        card, holders = mpc.read_card(folder), ("party0", "party1", "dealer")
        weights = [self.arrays(f"party{n}.bundle", name) for n, name in enumerate(holders)]
        self.parties = [LoadedModel(card.plan, PROTOCOLS["3pc"], n, held) for n, held in enumerate(weights)]
        shares = [*(self.arrays(f"input{n}.share", f"party{n}") for n in range(2)), {}]
        request = Request({"x": (2, 2)})
        answers, _ = run_parties(3, lambda n, channel: self.parties[n].run(channel, request, shares[n]))
        for n in range(2):
            header = OutputShare(card, "0" * 32, "client", n, 0.1, 8, 1)
            container.write_file(folder / f"output{n}.share", header, encode_arrays(answers[n]))
        facts = card.cluster, "m", card.version, request.to_bytes(), "dealer", new_unit_id(), 0, 0, "0" * 32
        recording = Recording(self.views["dealer"], Material(*facts))
        for frame in FRAMES:
            recording.send(frame)
        (folder / "unit").write_bytes(b"".join(recording.packed().chunks))
        recording.close()

    def arrays(self, name, holder):
        header, sealed = container.open_file(self.folder / name, Bundle if "bundle" in name else InputShare)
        return decode_arrays(sealing.unseal(self.views[holder].identities, header, sealed))

    def parts(self, name):
        data = (self.folder / name).read_bytes()
        end = PREFIX.size + PREFIX.unpack_from(data)[2]
        return json.loads(data[PREFIX.size : end]), data[end:-32]

    def write(self, header, body):
        encoded = json.dumps(header).encode()
        data = PREFIX.pack(container.MAGIC, 1, len(encoded), len(body)) + encoded + body
        self.altered.write_bytes(data + hashlib.sha256(data).digest())
        return self.altered

    def alter(self, name, rng, alter_body=damaged):
        header, body = self.parts(name)
        return self.write(*((mutated(header, rng), body) if rng.random() < 0.6 else (header, alter_body(body, rng))))

    def resealed(self, name, kind, rng):
        """As one who holds the owner's or the client's keys could write it."""
        header, _ = self.parts(name)
        body = b"".join(encode_arrays(self.arrays(name, "party0")).chunks)
        header, body = (mutated(header, rng), body) if rng.random() < 0.5 else (header, altered_arrays(body, rng))
        key, wrapped = sealing.new_key(self.views["owner"].cluster.party_certificates(0))
        header = msgspec.structs.replace(container.open_file(self.write(header, b""), kind)[0], keys=wrapped)
        if kind is Bundle:
            header = msgspec.structs.replace(header, signature=self.views["owner"].identity.sign(header.statement))
        self.altered.write_bytes(b"".join(container.pack(header, sealing.seal(key, header, Body.of(body))).chunks))
        return self.altered


def altered_arrays(body, rng):
    end = 8 + int.from_bytes(body[:8], "little")
    if rng.random() < 0.2:
        return damaged(body, rng)
    index = json.loads(body[8:end])
    entry = rng.choice(list(index.values()))
    match rng.randrange(4):
        case 0:
            entry["shape"] = rng.choice([[1, *entry["shape"]], entry["shape"][::-1], [int(np.prod(entry["shape"]))]])
        case 1:
            entry["dtype"], entry["shape"] = rng.choice([("I64", entry["shape"]), ("U32", [*entry["shape"], 2])])
        case _:
            index = mutated(index, rng)
    encoded = json.dumps(index).encode()
    return len(encoded).to_bytes(8, "little") + encoded + body[end:]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("fuzz"))


def test_any_file_can_be_inspected(files):
    names = ["model.card", "party0.bundle", "input0.share", "output0.share", "unit"]
    campaign(400, lambda rng: json.dumps(mpc.inspect_file(files.alter(rng.choice(names), rng)).details))


def test_altered_cards(files, tmp_path):
    campaign(
        150, lambda rng: mpc.share_input(files.folder / "client", files.alter("model.card", rng), INPUTS, tmp_path)
    )


def test_bundles(files, tmp_path):
    """One that somebody else has altered is the same or refused. Its owner can make it anything."""
    store, original = ModelStore(Membership(files.folder / "party0"), tmp_path, False), files.parts("party0.bundle")

    def attempt(rng):
        by_owner = rng.random() < 0.7
        path = files.resealed("party0.bundle", Bundle, rng) if by_owner else files.alter("party0.bundle", rng)
        info = mpc.install_bundle(files.folder / "party0", path, state=tmp_path)
        assert by_owner or files.parts("altered") == original
        card, arrays = store.load(info.name, info.version)
        LoadedModel(card.plan, PROTOCOLS["2pc-dealer"], 0, arrays)

    campaign(250, attempt)
    assert {path.name for path in tmp_path.iterdir()} == {"models", "audit.jsonl"}


def test_input_shares(files):
    original = files.parts("input0.share")

    def attempt(rng):
        by_client = rng.random() < 0.7
        path = files.resealed("input0.share", InputShare, rng) if by_client else files.alter("input0.share", rng)
        request = Request.from_bytes(container.open_file(path, InputShare)[0].request)
        files.parties[0].check(request, files.arrays("altered", "party0"))
        assert by_client or files.parts("altered") == original

    campaign(400, attempt)


def test_output_shares(files):
    """Nothing vouches for their words, so only the answer's shape and type can be checked."""

    def attempt(rng):
        path = files.alter(f"output{(party := rng.randrange(2))}.share", rng, altered_arrays)
        answer = mpc.reconstruct([path, files.folder / f"output{1 - party}.share"]).outputs["y"]
        assert (answer.shape, answer.dtype) == ((2, 2), np.float32)

    campaign(500, attempt)


def test_material(files):
    def attempt(rng):
        path = files.alter("unit", rng)
        if rng.random() < 0.5:  # the dealer signs it
            header, body = container.open_file(path, Material)
            header = msgspec.structs.replace(header, signature=files.views["dealer"].identity.sign(header.statement))
            path.write_bytes(b"".join(container.pack(header, container.rest_of(body)).chunks))
        playback = Playback(files.views["party0"], 0, 0, path)
        assert [playback.receive() for _ in FRAMES] == FRAMES

    campaign(300, attempt)


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def altered_pem(text, rng):
    body = rng.choice(re.findall(r"(?<=-\n)[^-]+(?=\n-----END)", text))
    return text.replace(body, base64.encodebytes(damaged(base64.b64decode(body), rng)).decode().strip())


@pytest.mark.filterwarnings("ignore:Attribute's length", "ignore:Parsed a serial")
def test_a_members_folder(files, tmp_path):
    settings = {"listen": "127.0.0.1:1", "lane": 0, "state": "s", "proxy": "http://a:b@127.0.0.1:1", "threads": 2}
    settings |= {"memory_bytes": 1000, "max_running": 1, "require_approval": True, "request_seconds": 1.5}
    shutil.copytree(files.folder / "party0", tmp_path, dirs_exist_ok=True)
    (tmp_path / "party.toml").write_text("".join(f"{key} = {as_toml(each)}\n" for key, each in settings.items()))
    originals = {name: (tmp_path / name).read_text() for name in ("cluster.toml", "party.toml", "identity.pem")}

    def attempt(rng):
        name, text = rng.choice(list(originals.items()))
        if name != "party.toml" and (name.endswith("pem") or rng.random() < 0.4):
            text = altered_pem(text, rng)
        elif rng.random() < 0.8:
            text = "".join(f"{key} = {as_toml(each)}\n" for key, each in mutated(tomllib.loads(text), rng).items())
        else:
            text = changed(text, rng)
        (tmp_path / name).write_text(text)
        try:
            assert Membership(tmp_path).view.identity.certificate.role == "party0"
            assert load_settings(tmp_path).threads > 0
            assert not mpc.party_ready(tmp_path) and not mpc.pending_models(tmp_path)
        finally:
            (tmp_path / name).write_text(originals[name])

    campaign(400, attempt)


def test_inp_files_are_read_as_python_reads_them_or_refused(tmp_path):
    spellings = ["0", "-0", "+7", "007", "-1", str(2**63 - 1), str(-(2**63)), str(2**63), str(2**31), "0" * 30 + "1"]
    faults = ["1.0", "1e3", "0x1", "1_0", "--1", "1-2", "-", "\u0663", "1,2", "nan", "\0", "9" * 5000, "\ufeff"]

    def attempt(rng):
        ring, tokens = rng.choice([32, 64]), rng.choices(spellings * 4 + faults, k=rng.randrange(5))
        text = "".join(token + rng.choice([" ", "\n", "\r\n", "\t", " \n", "\x1c", "\u00a0", ""]) for token in tokens)
        data = damaged(text.encode(), rng) if rng.random() < 0.3 else text.encode()
        (tmp_path / "x.inp").write_bytes(data)
        words = mpc.ezpc.read_inp(tmp_path / "x.inp", rng.choice([(-1,), (2,), (2, -1), (-1, 0)]), ring=ring)
        written = (tmp_path / "x.inp").read_text("utf-8-sig").split()
        assert all(re.fullmatch("[-+]?[0-9]+", token) for token in written)
        assert np.ravel(words).tolist() == list(map(int, written))

    campaign(1000, attempt)
