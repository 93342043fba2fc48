from concurrent.futures import ThreadPoolExecutor

import pytest

from mpc_runtime.engines.two_party.peer import Peer
from mpc_runtime.transport.channel import Channel
from mpc_runtime.transport.memory import mesh


@pytest.fixture(scope="session")
def both():
    """Run a function of a Peer at both parties, and return their results."""

    def run(function):
        channels = [Channel(links) for links in mesh(2)]

        def party(number):
            result = function(Peer(channels[number], number))
            channels[number].flush()
            return result

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(party, range(2)))

    return run
