"""What a protocol is made of: a way to share weights, an engine, and the declared cost of each primitive."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mpc_runtime.engines.base import Bound, Cut, Engine
from mpc_runtime.engines.share import Share
from mpc_runtime.engines.spline import Spline
from mpc_runtime.ring.prg import Masked, Prg, Seeded, fresh_key
from mpc_runtime.ring.words import Ring, Shape, Words
from mpc_runtime.transport.channel import Channel

if TYPE_CHECKING:
    from mpc_runtime.ring.bilinear import Bilinear

Arrays = dict[str, Words]
Stored = dict[str, Words | Seeded]
Weights = Mapping[str, Words | Seeded]
EVALUATOR_COUNT = 2  # parties 0 and 1 hold the shares of inputs, outputs and all weights but operands
HELPER = 2  # the third party, live or as a dealer, in the protocols that have one


def split(words: Words) -> list[Words]:
    """Fresh additive shares for the two evaluators."""
    first = Prg(fresh_key()).draw(words.shape, words.dtype)
    return [first, np.asarray(np.subtract(words, first, order="C"))]


def split_lazily(words: Words) -> list[Seeded]:
    """The same, drawn only when they are read. The first is no more than a key."""
    key = fresh_key()
    return [Seeded(key, words.shape, words.dtype), Masked(key, words.shape, words.dtype, words, np.subtract)]


@dataclass(frozen=True, slots=True)
class Traffic:
    """What all parties send, as their channels count it."""

    bytes_sent: int = 0
    rounds: int = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.bytes_sent + other.bytes_sent, self.rounds + other.rounds)


class Tariff(ABC):
    """The exact traffic of each of Engine's primitives. It may look at shapes, and at whether a share is spread."""

    trusts_inputs, round_bytes = False, 0  # as in its engine

    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        self.working_bytes = 0  # the most memory that a primitive so far needs at one party, beside its tensors

    @abstractmethod
    def start(self) -> Traffic: ...

    @abstractmethod
    def operands(self, *values: Share) -> Traffic: ...

    @abstractmethod
    def product(self, bilinear: "Bilinear", a: Shape, b: Shape) -> Traffic: ...

    def weighted(self, bilinear: "Bilinear", a: Shape, b: Shape, bound: Bound) -> Traffic:
        return self.product(bilinear, a, b)

    @abstractmethod
    def exact_product(self, bilinear: "Bilinear", a: Share, b: Share) -> Traffic: ...

    def select(self, bits: Share, x: Share) -> Traffic:
        from mpc_runtime.ring.bilinear import Elementwise

        return self.exact_product(Elementwise(), bits, x)

    @abstractmethod
    def keys_if_equal(self, rows: int) -> Traffic: ...

    @abstractmethod
    def truncate(self, x: Share, cut: Cut) -> Traffic: ...

    def confine(self, x: Share, cut: Cut) -> Traffic | None:
        """None if the engine keeps the default. Otherwise its last round, which is the next step's, is left out."""
        return None

    @abstractmethod
    def relu(self, x: Share, cut: Cut) -> Traffic: ...

    @abstractmethod
    def split_sign(self, x: Share, cut: Cut) -> Traffic: ...

    def widen(self, x: Share, cut: Cut) -> Traffic:
        return self.split_sign(x, cut)

    @abstractmethod
    def non_negative(self, x: Share, cut: Cut) -> Traffic: ...

    def reached(self, x: Share, cut: Cut, thresholds: int) -> Traffic | None:
        """None if the engine keeps the default."""
        return None

    def at_largest(self, x: Share, width: int, entries: Share) -> Traffic:
        raise NotImplementedError

    def spline(self, x: Share, cut: Cut, spline: Spline) -> Traffic | None:
        """None if the engine keeps the default, whose steps are charged one by one."""
        return None

    @abstractmethod
    def release(self, x: Share) -> Traffic: ...


class Protocol(ABC):
    """Importing one is cheap: its kernels load only with `engine` or `tariff`."""

    name: str
    parties: int
    client_computes = False  # the client is the last party, which holds no weights
    has_dealer = False  # the last party does its part beforehand

    @property
    def holders(self) -> int:
        """The parties that get a bundle from the owner."""
        return self.parties - self.client_computes

    @property
    def servers(self) -> int:
        return self.holders - self.has_dealer

    def split_addends(self, words: Words) -> list[Words]:
        """Shares of a weight that is no operand, for the evaluators that hold weights."""
        return split(words)

    def with_fixed_keys(self) -> "Protocol":
        """A dealer that always sends the same stream. Its masks hide nothing, and must only ever reach a digest."""
        raise NotImplementedError

    def compile_rare_kernels(self) -> None:  # noqa: B027
        """Those that small operands do not reach."""

    @abstractmethod
    def split_operands(self, weights: Mapping[str, Words]) -> list[Stored]:
        """What each party stores, so that it holds these weights as operands."""

    @abstractmethod
    def load_operands(self, party: int, ring: Ring, shapes: Mapping[str, Shape], stored: Arrays) -> Weights:
        """One party's operands by name, from what it stored."""

    @abstractmethod
    def engine(self, party: int, ring: Ring, channel: Channel) -> Engine:
        """Agree on fresh keys, and start a request."""

    @abstractmethod
    def tariff(self, ring: Ring) -> Tariff: ...
