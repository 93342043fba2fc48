"""All parties of a protocol as threads of one process. That keeps no secret: it serves tests and compiles kernels."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from mpc_runtime.engines.protocol import Traffic
from mpc_runtime.errors import PartyError
from mpc_runtime.transport.channel import Channel, Link
from mpc_runtime.transport.memory import mesh

T = TypeVar("T")


def run_parties(
    parties: int, work: Callable[[int, Channel], T], channel_type: Callable[[Mapping[int, Link]], Channel] = Channel
) -> tuple[list[T], Traffic]:
    """Each party's result, and what their channels counted."""
    links = mesh(parties)
    channels = [channel_type(own) for own in links]

    def serve(party: int) -> T:
        try:
            result = work(party, channels[party])
            channels[party].flush()
            return result
        finally:
            for link in links[party].values():
                link.close()

    with ThreadPoolExecutor(parties) as pool:
        futures = [pool.submit(serve, party) for party in range(parties)]
    for error in (future.exception() for future in futures):
        if error and not isinstance(error, PartyError):  # the cause, rather than a peer that missed the failed party
            raise error
    traffic = Traffic(sum(channel.bytes_sent for channel in channels), max(channel.rounds for channel in channels))
    return [future.result() for future in futures], traffic
