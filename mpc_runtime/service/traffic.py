"""A party's account of one request, as it goes to the client."""

from collections.abc import Mapping

from mpc_runtime.service.party_pb2 import Traffic
from mpc_runtime.transport.channel import Channel, Link
from mpc_runtime.transport.profiling import OUTPUT, ProfiledChannel


def open_channel(links: Mapping[int, Link], profile: bool) -> Channel:
    return (ProfiledChannel if profile else Channel)(links)


def traffic_of(party: int, channel: Channel) -> Traffic:
    """Once the party's run has ended."""
    traffic = Traffic(bytes_sent=channel.bytes_sent, rounds=channel.rounds)
    if isinstance(channel, ProfiledChannel):
        channel.end_span(OUTPUT)
        traffic.timelines.add(party=party, spans=[span._asdict() for span in channel.spans])
    return traffic
