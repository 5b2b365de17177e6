"""The look-ups that dispatch needs, in SQL that both SQLite and PostgreSQL take."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tilecl.runtime.store import rows
from tilecl.runtime.store.faults import DAMAGED, fault
from tilecl.runtime.store.location import File, Location
from tilecl.runtime.store.records import DeviceRecord, Winner, WorkloadKey

#: The version of the schema that this release writes.
FORMAT = 1

#: Runs a statement that has `:named` parameters.
Query: TypeAlias = Callable[[str, Mapping[str, object]], Sequence[rows.Row]]

WINNERS = f"SELECT {rows.WINNER} FROM winners t JOIN devices d ON d.id = t.device"

_FAMILY = "t.device = :device AND t.family = :family AND t.rank = :rank"
_SHAPES = f"SELECT DISTINCT t.volume, t.extents FROM winners t WHERE {_FAMILY}"
#: How many shapes, on each side of a volume, give the first bound on the distance.
_PROBE = 256


def has_schema(query: Query, location: Location) -> bool:
    """False for an empty database. Refuses another program's, and a later release's."""
    listing = (
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
        "AND substr(name, 1, 7) <> 'sqlite_'"
        if isinstance(location, File)
        else "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    )
    tables = sorted(name for (name,) in query(listing, {}))
    if not tables:
        return False
    if "tilecl_schema" not in tables:
        raise fault(location, "belongs to another program", f"it has a table {tables[0]!r}")
    match [version for (version,) in query("SELECT version FROM tilecl_schema", {})]:
        case [int(version)] if version > FORMAT:
            detail = f"its schema is version {version}, and this release knows {FORMAT}"
            raise fault(location, "has a newer format: upgrade tilecl", detail)
        case [int(version)] if version > 0:
            return True
    raise fault(location, DAMAGED, "its schema has no version")


def ids(query: Query, device: DeviceRecord) -> Iterator[str]:
    """The device's id, then those that its other drivers gave it, the last to be tuned first."""
    yield device.id
    alike = (
        f"SELECT {rows.DEVICE}, d.driver FROM devices d WHERE d.id <> :id "
        "AND d.platform = :platform AND d.compute_units = :units"
    )
    facts = {"id": device.id, "platform": device.platform, "units": int(device.compute_units)}
    others = [rows.device(*row) for row in query(alike, facts)]
    same = [other.id for other in others if other.model == device.model]
    yield from sorted(same, key=lambda other: -last_tuned(query, other)) if same[1:] else same


def last_tuned(query: Query, device: str) -> int:
    """When a winner of this device was last found, or 0."""
    sql = "SELECT tuned_at FROM winners WHERE device = :device ORDER BY tuned_at DESC LIMIT 1"
    return max((t for (t,) in query(sql, {"device": device}) if isinstance(t, int)), default=0)


def winner(query: Query, device: str, digest: str) -> Winner | None:
    found = query(
        f"{WINNERS} WHERE t.device = :device AND t.hash = :hash", {"device": device, "hash": digest}
    )
    return rows.winner(found[0]) if found else None


def nearest(query: Query, device: str, key: WorkloadKey, count: int) -> list[Winner]:
    """The winners of the `count` nearest shapes in a family, nearest first.

    Two shapes at a distance r differ in volume by at most r * sqrt(rank). So the shapes of about
    the same volume bound the distance, and the index then yields all that could be nearer.
    """
    volume, rank = rows.volume(key.extents), len(key.extents)
    family = {"device": device, "family": rows.storable(key.family), "rank": rank}
    probe = {**family, "volume": volume, "most": max(_PROBE, count)}
    order = "ORDER BY t.volume {0}, t.extents {0} LIMIT :most"
    below = query(f"{_SHAPES} AND t.volume <= :volume {order.format('DESC')}", probe)
    above = query(f"{_SHAPES} AND t.volume > :volume {order.format('ASC')}", probe)
    best = _closest([*below, *above], key, count)
    if max(len(below), len(above)) == probe["most"]:
        reach = best[-1][0] * math.sqrt(rank) + 1e-9
        span = {**family, "low": volume - reach, "high": volume + reach}
        best = _closest(query(f"{_SHAPES} AND t.volume BETWEEN :low AND :high", span), key, count)
    # An edited kernel leaves several winners of one shape, of which the latest is the likeliest.
    latest = (
        f"{WINNERS} WHERE {_FAMILY} AND t.volume = :volume AND t.extents = :extents "
        "ORDER BY t.tuned_at DESC LIMIT 1"
    )
    return [
        rows.winner(row)
        for _, shape in best
        for row in query(latest, {**family, "volume": shape[0], "extents": shape[1]})
    ]


def distance(a: WorkloadKey, b: WorkloadKey) -> float:
    """The distance between the logarithms of two workloads' extents."""
    return math.dist(*([math.log(max(n, 1)) for n in key.extents] for key in (a, b)))


def _closest(
    shapes: Sequence[rows.Row], key: WorkloadKey, count: int
) -> list[tuple[float, rows.Row]]:
    """`distance` again, for a whole family at once."""
    try:
        extents = np.fromstring(" ".join([shape[1] for shape in shapes]).strip(), np.int64, sep=" ")
        extents = extents.reshape(len(shapes), len(key.extents))
    except (TypeError, ValueError):
        raise rows.BadRow("a winner's extents cannot be read") from None
    gaps = np.log(np.maximum(extents, 1)) - np.log(np.maximum(key.extents, 1))
    distances = np.linalg.norm(gaps, axis=1)
    return [(float(distances[i]), shapes[i]) for i in np.argsort(distances, kind="stable")[:count]]
