"""Each stored format's version and layout, as this code has them."""

import inspect
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from mpc_runtime.data import journal
from mpc_runtime.model.operators import OPERATORS
from mpc_runtime.model.plan import PLAN_VERSION, Plan, Request
from mpc_runtime.service.formats import container
from mpc_runtime.service.formats.headers import AnyHeader
from mpc_runtime.service.party.ledger import Ledger
from mpc_runtime.service.trust import cluster


def formats():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        Ledger(folder).close()
        opened = journal.Journal(folder / "journal", "job")
        opened.add(journal.Batch([0], {"y": [1]}, {}))
        opened.close(finished=False)
        (ledger_version, ledger), (_, jobs) = _tables(folder / "ledger.sqlite"), _tables(folder / "journal")
    found = {
        "container": (container.FORMAT_VERSION, _fields(AnyHeader)),
        "plan": (PLAN_VERSION, _fields(Plan) + _fields(Request)),
        "cluster file": (cluster.FORMAT_VERSION, _fields(cluster._Document)),
        "ledger": (ledger_version, ledger),
        "journal": (journal.FORMAT_VERSION, jobs),
    }
    return {name: {"version": version, "layout": layout} for name, (version, layout) in found.items()}


def operators():
    """What a plan may name. A node leaves out attributes that have their default, so defaults are stored too."""
    facts = []
    for name, versions in OPERATORS.items():
        for operator in (each for each in versions if not each.lowering):
            facts.append(title := f"{name} {operator.since}")
            facts += [f"{title}: weight {n} sums over {axes(4)}" for n, axes in operator.factors.items()]
            for place, each in enumerate(operator.signature.parameters.values()):
                if each.default is not inspect.Parameter.empty and each.default is not None:
                    facts.append(f"{title}: {each.name} = {each.default!r}")
                elif each.kind is each.KEYWORD_ONLY or each.default is None:
                    facts.append(f"{title}: {each.name if each.kind is each.KEYWORD_ONLY else place}")
    return sorted(facts)


def _tables(path):
    with closing(sqlite3.connect(path)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return version, sorted(
            " ".join(sql.split()) for (sql,) in database.execute("SELECT sql FROM sqlite_master") if sql
        )


def _fields(kind):
    """In order, since digests and signatures cover a header as it is encoded again."""
    return list(_lines(msgspec.inspect.type_info(kind), ""))


def _lines(info, path):
    if isinstance(info, msgspec.inspect.StructType):
        for field in info.fields:
            default = "" if field.default is msgspec.NODEFAULT else f" = {field.default!r}"
            yield from _lines(field.type, f"{path}{info.tag or ''}.{field.encode_name}{default}")
        return
    inner = [getattr(info, name) for name in ("item_type", "value_type") if hasattr(info, name)]
    inner += getattr(info, "types", ())
    if not inner:
        yield f"{path}: {type(info).__name__} {sorted(getattr(info, 'values', '')) or ''}".strip()
    for each in inner:
        yield from _lines(each, path if isinstance(info, msgspec.inspect.UnionType) else f"{path}[]")
