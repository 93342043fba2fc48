"""A network between the parties, as a user describes it."""

import re
from dataclasses import dataclass

from mpc_runtime.errors import InputError

_BITS_PER_SECOND = {"kbit": 1e3, "mbit": 1e6, "gbit": 1e9}
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0}
_QUANTITY = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]+)(?:/s)?")


@dataclass(frozen=True)
class Network:
    """Each two parties have a link of their own, with the whole bandwidth in each direction."""

    bytes_per_second: float
    round_trip_seconds: float

    @classmethod
    def parse(cls, bandwidth: str, round_trip: str) -> "Network":
        bits_per_second = _quantity(bandwidth, _BITS_PER_SECOND)
        if not bits_per_second:
            raise InputError(f"the bandwidth {bandwidth!r} is not valid; write it like 100Mbit, in kbit, Mbit or Gbit")
        seconds = _quantity(round_trip, _SECONDS)
        if seconds is None:
            raise InputError(f"the round trip {round_trip!r} is not valid; write it like 40ms, in us, ms or s")
        return cls(bits_per_second / 8, seconds)


def _quantity(text: object, units: dict[str, float]) -> float | None:
    match = _QUANTITY.fullmatch(str(text).strip().lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None
