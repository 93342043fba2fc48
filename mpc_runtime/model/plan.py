"""The public plan: all that the parties know of a model. Values are numbered, and no weight's content is in it."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta

from mpc_runtime.errors import InputError, ModelError, ShapeError
from mpc_runtime.ring.words import Words
from mpc_runtime.tensor.formats import Format

PLAN_VERSION = 1
EXACT_DOMAIN = "mpc_runtime.ezpc"  # of the exact mode's operators
ML_DOMAIN = "ai.onnx.ml"
MAX_PLAN_BYTES = 64 << 20
MAX_NODES = 200_000
MAX_RANK = 16
MAX_NESTING = 32  # of functions, branches and loops
MAX_TRIPS = 20_000  # of all the loops in one request
MAX_PUBLIC_ELEMENTS = 1 << 14  # in one public input
WHILE, REPEAT = "While", "Repeat"  # the operators that enclose a loop's body
MAX_ELEMENTS = 1 << 29  # in one tensor
MAX_CLEAR_ELEMENTS = 1 << 25  # in one that is computed in the clear, which even a run on shapes alone must make

Size = Annotated[int, Meta(ge=0, le=MAX_ELEMENTS)]
Sizes = Annotated[tuple[Size, ...], Meta(max_length=MAX_RANK)]
ElementType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"
]
View = Literal["low", "high", "value", "missing"]


def _refuse_attribute(value: object) -> None:
    raise ModelError("an attribute holds a graph or a tensor where its operator takes none; export the model again")


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    def to_bytes(self) -> bytes:
        return msgspec.json.encode(self, enc_hook=_refuse_attribute, order="deterministic")


class Port(Record, frozen=True):
    """An input or an output. A size that is text is dynamic; inputs must agree on the sizes that have a name."""

    name: str
    value: int
    dtype: ElementType | Literal["str"]  # text travels as its place in the plan's `texts`
    shape: tuple[int | str, ...]
    format: Format | None = None  # of an input's shares
    any_rank: bool = False  # the model declares no shape
    public: bool = False  # its owner has declared it so, and the client sends it to every party in the clear
    scale: int | None = None  # in the exact mode, where a port carries raw ring words
    # What the client shares of each element, along one more axis: see model/coding.py. With none, it is the value.
    views: tuple[View, ...] = ()
    categories: tuple[int, ...] = ()  # the only texts that an input may hold, if any other fails the model
    keys: tuple[int | str, ...] = ()  # of an output that has a dictionary for each row
    padding: float | None = None  # the owner's claim: an input that is lengthened with this gives the same answer

    def shared_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return (*shape, len(self.views)) if self.views else tuple(shape)

    @property
    def integer(self) -> bool:
        return np.dtype(self.dtype).kind != "f"


class Weight(Record, frozen=True):
    """A secret constant that fits `format`. One with a `gain` is stored ready to be multiplied."""

    value: int
    shape: Sizes
    format: Format
    kind: Literal["real", "integer", "bit"] = "real"
    gain: int = 0  # in units of the last place: the most that the magnitudes of `terms` factors sum to
    terms: int = 0

    @property
    def name(self) -> str:
        return f"w{self.value}"


class Constant(Record, frozen=True):
    """A constant that an operator needs as structure: a shape, an axis, a bound."""

    value: int
    dtype: ElementType
    shape: Sizes
    data: bytes

    @classmethod
    def of(cls, value: int, array: Words) -> Self:
        return cls(value, array.dtype.name, array.shape, array.tobytes())  # type: ignore[arg-type]

    @property
    def is_whole(self) -> bool:
        return len(self.data) == math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def array(self) -> Words:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class Node(Record, frozen=True):
    operator: str
    version: int
    inputs: tuple[int | None, ...]
    outputs: tuple[int | None, ...]
    attributes: dict[str, Any] = {}
    format: Format | None = None  # of its real results, if not the plan's


class _Versioned(msgspec.Struct):
    version: int


class Plan(Record, frozen=True):
    version: int
    ring: Literal[32, 64]
    format: Format
    integer_format: Format
    weight_fraction: Annotated[int, Meta(ge=0, lt=64)]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: tuple[Weight, ...]
    constants: tuple[Constant, ...]
    nodes: Annotated[tuple[Node, ...], Meta(max_length=MAX_NODES)]
    mixes_rows: bool = False  # the first axis is dynamic, but an answer for one row may depend on the others
    calibrated: bool = False
    exact_rounding: bool = False
    texts: tuple[str, ...] = ()  # all of the model's categories and class labels, sorted

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if len(data) > MAX_PLAN_BYTES:
            raise ModelError(f"the plan takes {len(data)} bytes, and the limit is {MAX_PLAN_BYTES}")
        try:
            if (version := msgspec.json.decode(data, type=_Versioned).version) != PLAN_VERSION:
                raise ModelError(f"the plan has version {version}, and this release reads {PLAN_VERSION}; upgrade it")
            plan = msgspec.json.decode(data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ModelError(f"the plan is corrupt ({error}); share the model again") from None
        if not plan._is_sound():
            raise ModelError("the plan is corrupt (its parts do not fit together); share the model again")
        return plan

    def _is_sound(self) -> bool:
        parts: list[Port | Weight | Node | Plan] = [self, *self.inputs, *self.weights, *self.nodes]
        formats = [self.integer_format, *(part.format for part in parts if part.format)]
        known = {None, *(part.value for group in (self.inputs, self.weights, self.constants) for part in group)}
        for node in self.nodes:
            if not known.issuperset(node.inputs):
                return False
            known.update(node.outputs)
        return (
            known.issuperset(port.value for port in self.outputs)
            and all(port.format for port in self.inputs)
            and all(0 <= code < len(self.texts) for port in self.inputs for code in port.categories)
            and all(self.texts for port in self.outputs if port.dtype == "str")
            and all(port.dtype in ("float32", "float64") for port in self.inputs if "low" in port.views)
            and all(2 <= each.width <= self.ring and abs(each.fraction) <= 2 * self.ring for each in formats)
            and all(math.prod(weight.shape) <= MAX_ELEMENTS for weight in self.weights)
            and all(constant.is_whole for constant in self.constants)
        )

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @property
    def batched(self) -> bool:
        """Whether the first axis of every input is dynamic."""
        return bool(self.inputs) and all(port.shape and isinstance(port.shape[0], str) for port in self.inputs)


class Request(Record, frozen=True):
    """All that the parties know of a request's inputs."""

    shapes: dict[str, Sizes]  # of the secret inputs
    public: dict[str, Constant] = {}

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            return msgspec.json.decode(data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"the request is corrupt ({error}); share the input again") from None

    @property
    def rows(self) -> int:
        """The longest first axis among the inputs."""
        return max([1, *(shape[0] for shape in self.shapes.values() if shape)])

    @property
    def label(self) -> str:
        shapes = [f"{name}{list(shape)}" for name, shape in sorted(self.shapes.items())]
        return " ".join([*shapes, *(f"{name}={x.array.tolist()}"[:60] for name, x in sorted(self.public.items()))])

    def check(self, plan: Plan) -> None:
        names = [port.name for port in plan.inputs]
        shapes = self.shapes | {name: constant.shape for name, constant in self.public.items()}
        if set(shapes) != set(names):
            raise InputError(f"the model takes the inputs {names}, but it was given {list(shapes)}")
        declared = {port.name: (port.value, port.dtype, True) for port in plan.inputs if port.public}
        if declared != {name: (c.value, c.dtype, c.is_whole) for name, c in self.public.items()}:
            raise InputError(f"the model's public inputs are {list(declared)}; share the input again")
        named: dict[str, int] = {}
        for port in plan.inputs:
            shape = shapes[port.name]
            if port.public and math.prod(shape) > MAX_PUBLIC_ELEMENTS:
                raise InputError(f"the public input {port.name!r} has over {MAX_PUBLIC_ELEMENTS} elements; send fewer")
            if math.prod(shape) > MAX_ELEMENTS or len(shape) > MAX_RANK:
                raise InputError(
                    f"input {port.name!r} has the shape {shape}, past the limit of {MAX_ELEMENTS} elements and "
                    f"{MAX_RANK} axes; send it in batches"
                )
            if port.views:
                if shape[-1:] != (len(port.views),):
                    raise InputError(f"input {port.name!r} was not shared for this model; share the input again")
                shape = shape[:-1]
            wanted = tuple(
                size if isinstance(size, int) else named.setdefault(size, given) if size != UNNAMED else given
                for size, given in zip(port.shape, shape, strict=False)
            )
            if not port.any_rank and (shape != wanted or len(shape) != len(port.shape)):
                sizes = ", ".join(f"{size}={named[size]}" if size in named else str(size) for size in port.shape)
                raise InputError(
                    f"input {port.name!r} has the shape {shape}, but the model takes ({sizes}); reshape it"
                )


UNNAMED = "?"


def check_clear_operands(shapes: Sequence[Sequence[int]]) -> None:
    """Before an operator combines public tensors, whose result may be as large as their broadcast."""
    if len(shapes) > 1 and math.prod(map(math.prod, shapes)) > MAX_CLEAR_ELEMENTS:
        with suppress(ValueError):
            within_limits(np.broadcast_shapes(*shapes), MAX_CLEAR_ELEMENTS)


def within_limits(shape: Sequence[int], most: int = MAX_ELEMENTS) -> tuple[int, ...]:
    """For a shape that a model computes, before anything of that shape is made."""
    if min(shape, default=0) < 0 or len(shape) > MAX_RANK or math.prod(size or 1 for size in shape) > most:
        raise ShapeError(
            f"the shape {tuple(shape[: MAX_RANK + 1])} is negative, or past the limit of {most} elements and "
            f"{MAX_RANK} axes"
        )
    return tuple(shape)
