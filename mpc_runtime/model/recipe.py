"""What a dealer's material means, as a digest.

Material is the helper's raw stream, and nothing in it shows which steps it is for. So the helper is run once on fixed
keys, and its stream is hashed. Releases that agree on the digest make the same material, and can spend each other's.
"""

import hashlib

from mpc_runtime.engines.protocol import EVALUATOR_COUNT, HELPER, Protocol
from mpc_runtime.model.plan import Plan, Request
from mpc_runtime.model.runner import LoadedModel
from mpc_runtime.transport.channel import Channel


class _Digest:
    """Implements Link."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def send(self, frame: bytes) -> None:
        self.hash.update(len(frame).to_bytes(8))
        self.hash.update(frame)

    def receive(self) -> bytes:
        raise AssertionError("the helper receives nothing")


def recipe(plan: Plan, protocol: Protocol, request: Request) -> str:
    """It costs as much as dealing one unit."""
    links = {party: _Digest() for party in range(EVALUATOR_COUNT)}
    helper = LoadedModel(plan, protocol.with_fixed_keys(), HELPER, {})
    helper.run(Channel(links), request, {})
    return hashlib.sha256(b"".join(link.hash.digest() for link in links.values())).hexdigest()[:32]
