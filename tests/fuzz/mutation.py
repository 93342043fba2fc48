"""Seeded changes that keep a document's structure, so that they get past its decoder.

FUZZ=100 runs 100 times as many seeds, and FUZZ_FROM is the first.
"""

import base64
import copy
import os
import random
import resource
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext

import psutil

from mpc_runtime.errors import MpcError

NUMBERS = [-(2**63), -(2**31), -65, -2, -1, 0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 65, 200, 2**31, 2**40, 2**63 - 1]
TEXTS = ["", "?", "x", "../x", "/", "\0", "\n", "é" * 300, "0" * 32, "str", "bool", "int8", "float16", "2pc", "While"]
_MEMORY_BYTES = 2 << 30


def seeds(count):
    first = int(os.environ.get("FUZZ_FROM", 0))
    return range(first, first + round(count * float(os.environ.get("FUZZ", 1))))


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])


def mutated(document, rng):
    """A copy of nested lists and dictionaries, with up to three changes."""
    document = copy.deepcopy(document)
    for _ in range(rng.choice([1, 1, 2, 3])):
        if not (places := list(_places(document))):
            break
        (node, key), choice = rng.choice(places), rng.random()
        if choice < 0.1:
            del node[key]
        elif choice < 0.15 and isinstance(node, list):
            node.insert(key, copy.deepcopy(node[key]))
        elif choice < 0.25:
            node[key] = rng.choice([None, True, 0, -1, 1e300, 0.5, "x", [], [[]], [1, 2], {}])
        elif choice < 0.5:
            node[key] = copy.deepcopy(rng.choice([n[k] for n, k in places if type(n[k]) is type(node[key])]))
        else:
            node[key] = changed(node[key], rng)
    return document


def changed(value, rng):
    """Another value of the same type."""
    match value:
        case bool():
            return not value
        case int():
            return rng.choice([value + 1, value - 1, rng.choice(NUMBERS), rng.choice(NUMBERS)])
        case float():
            return rng.choice([0.0, -1.0, 1e-30, 1e30, -value])
        case str() if value.endswith("=") and len(value) % 4 == 0 and rng.random() < 0.8:
            return base64.b64encode(damaged(base64.b64decode(value), rng)).decode()
        case str():
            return rng.choice([rng.choice(TEXTS), damaged(value.encode(), rng).decode(errors="replace")])
        case bytes():
            return damaged(value, rng)
        case list():
            return rng.choice([[], value[::-1], value * 2, value * 20])
    return value


def damaged(data, rng):
    at = rng.randrange(len(data) + 1)
    byte = bytes([rng.choice([rng.randrange(256), rng.choice(b"\0\1\x7f\xff019-")])])
    return rng.choice([data[:at] + byte + data[at + 1 :]] * 4 + [data[:at], data[:at] + byte + data[at:]])


def mutate_message(message, rng):
    """Change one field of a protobuf message in place, at any depth."""
    owner = rng.choice(list(_messages(message)))
    present = [field for field, _ in owner.ListFields()]
    if not (fields := present if present and rng.random() < 0.85 else owner.DESCRIPTOR.fields):
        return
    field = rng.choice(list(fields))
    value = getattr(owner, field.name)
    try:
        if rng.random() < 0.12:
            owner.ClearField(field.name)
        elif not field.is_repeated:
            value.SetInParent() if field.message_type else setattr(owner, field.name, changed(value, rng))
        elif value and rng.random() < 0.25:
            value.append(rng.choice(value))
        elif value and (field.message_type or rng.random() < 0.25):
            del value[rng.randrange(len(value))]
        elif value:
            value[at] = changed(value[at := rng.randrange(len(value))], rng)
    except ValueError:  # out of the field's range
        mutate_message(message, rng)


def _messages(message):
    yield message
    for field, content in message.ListFields():
        for each in (content if field.is_repeated else [content]) if field.message_type else ():
            yield from _messages(each)


@contextmanager
def memory_cap(spare=_MEMORY_BYTES):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + spare, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def campaign(count, attempt, cap_memory=True):
    """Calls `attempt` with a generator for each seed. It must return or raise an MpcError, and each must happen."""
    outcomes, faults = Counter(), {}
    with memory_cap() if cap_memory else nullcontext():
        for seed in seeds(count):
            try:
                attempt(random.Random(seed))
                outcomes["taken"] += 1
            except MpcError:
                outcomes["refused"] += 1
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                frame = next((each for each in reversed(frames) if "mpc_runtime" in each.filename), frames[-1])
                faults.setdefault(f"{frame.filename}:{frame.lineno}", f"seed {seed}: {error!r:.200}")
    assert not faults, "\n".join(f"{place}: {fault}" for place, fault in faults.items())
    assert outcomes["taken"] and outcomes["refused"], outcomes
