"""Converts records to rows and back. A row that makes no sense raises `BadRow`."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, fields, replace
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

from tilecl.dsl.target import Target
from tilecl.runtime.drivers import families
from tilecl.runtime.store.records import Config, DeviceRecord, Search, Trial, Winner, WorkloadKey

Row: TypeAlias = Sequence[Any]
Columns: TypeAlias = dict[str, Any]
T = TypeVar("T")

#: What `device`, `winner`, `search` and `trial` expect in a row, where `d` is the device's table.
DEVICE = "d.platform, d.vendor, d.name, d.c_version, d.compute_units, d.limits"
_KEY = "t.driver, t.hash, t.name, t.family, t.extents, t.signature, t.compiler"
WINNER = (
    f"{DEVICE}, {_KEY}, t.config, t.time_us, t.default_time_us, t.seconds, t.trials, "
    "t.bytes_moved, t.copy_gbps, t.tuned_at"
)
SEARCH = f"{DEVICE}, {_KEY}, t.id, t.started_at"
TRIAL = "config, status, time_us, reason, source_hash, seconds"

#: A driver's log may run to megabytes.
_LONGEST_REASON = 2000


class BadRow(ValueError):
    """A stored value is not of the kind that belongs there."""


def volume(extents: Sequence[int]) -> float:
    """The sum of the logarithms: shapes that are near each other have near volumes."""
    return math.fsum(math.log(max(extent, 1)) for extent in extents)


def device_columns(record: DeviceRecord) -> Columns:
    return {
        **asdict(record),
        "id": record.id,
        "compute_units": int(record.compute_units),
        "limits": _json(asdict(record.limits)),
    }


def winner_columns(record: Winner) -> Columns:
    return {
        **_key_columns(record),
        "rank": len(record.key.extents),
        "volume": volume(record.key.extents),
        "config": _json(record.config),
        "time_us": float(record.time_us),
        "default_time_us": float(record.default_time_us),
        "seconds": float(record.seconds),
        "trials": int(record.trials),
        "bytes_moved": int(record.bytes_moved),
        "copy_gbps": _finite(record.copy_gbps),
        "tuned_at": int(record.tuned_at),
    }


def search_columns(record: Search) -> Columns:
    return {**_key_columns(record), "id": record.id, "started_at": float(record.started_at)}


def trial_columns(record: Trial) -> Columns:
    return {
        "config": _json(record.config),
        "status": record.status,
        "time_us": _finite(record.time_us),
        "reason": storable(record.reason[:_LONGEST_REASON]),
        "source_hash": record.source_hash,
        "seconds": float(record.seconds),
    }


def storable(text: str) -> str:
    """PostgreSQL refuses a NUL, and both drivers refuse half a surrogate pair."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


@lru_cache(maxsize=64)
def device(*row: Any) -> DeviceRecord:
    """From the columns of `DEVICE`, and a driver."""
    platform, vendor, name, c_version, units, limits, driver = row
    for text in (platform, vendor, name, c_version, driver):
        _typed(text, str)
    stored = _mapping(limits)
    identity = platform, vendor, name, c_version, _typed(units, int)
    return completed(DeviceRecord(*identity, driver, _limits(stored)), stored)


def completed(record: DeviceRecord, stored: Collection[str]) -> DeviceRecord:
    """The record, with its family's facts for the limits that were not `stored`."""
    limits = record.limits
    known = families.facts(
        record.vendor, record.name, record.c_version, limits.cpu, limits.vector_width
    )
    missing = {name: value for name, value in known.items() if name not in stored}
    return replace(record, limits=replace(limits, **missing))


def winner(row: Row) -> Winner:
    config, time_us, default_time_us, seconds, trials, moved, copy_gbps, tuned_at = row[13:]
    return Winner(
        device=device(*row[:7]),
        key=_key(row[7:12]),
        compiler=_typed(row[12], str),
        config=_config(config),
        time_us=_amount(time_us),
        default_time_us=_amount(default_time_us),
        seconds=_amount(seconds),
        trials=_typed(trials, int),
        bytes_moved=_typed(moved, int),
        copy_gbps=None if copy_gbps is None else _amount(copy_gbps),
        tuned_at=_typed(tuned_at, int),
    )


def search(row: Row, trials: Sequence[Trial]) -> Search:
    compiler, identity, started_at = row[12:]
    return Search(
        id=_typed(identity, str),
        device=device(*row[:7]),
        key=_key(row[7:12]),
        compiler=_typed(compiler, str),
        started_at=_amount(started_at),
        trials=tuple(trials),
    )


def trial(row: Row) -> Trial:
    config, status, time_us, reason, source_hash, seconds = row
    return Trial(
        config=_config(config),
        status=_typed(status, str),
        time_us=None if time_us is None else _amount(time_us),
        reason=_typed(reason, str),
        source_hash=_typed(source_hash, str),
        seconds=_amount(seconds),
    )


def _key_columns(record: Winner | Search) -> Columns:
    return {
        "device": record.device.id,
        "driver": record.device.driver,
        "compiler": record.compiler,
        "hash": record.key.hash,
        "name": storable(record.key.name),
        "family": storable(record.key.family),
        "extents": " ".join(map(str, record.key.extents)),
        "signature": storable(record.key.signature),
    }


def _key(row: Row) -> WorkloadKey:
    digest, name, family, extents, signature = (_typed(text, str) for text in row)
    try:
        return WorkloadKey(digest, name, family, tuple(map(int, extents.split())), signature)
    except ValueError:
        raise BadRow(f"it holds {extents!r:.40} in place of extents") from None


def _config(text: object) -> Config:
    config = _mapping(text)
    if not all(isinstance(value, int | str) for value in config.values()):
        raise BadRow(f"it holds {text!r:.40} in place of a config")
    return config


def _limits(stored: dict[str, Any]) -> Target:
    """Fields that this release does not know are dropped, and missing ones take their defaults."""
    values: dict[str, Any] = {}
    for limit in fields(Target):
        value = stored.get(limit.name, limit.default)
        values[limit.name] = _typed(
            tuple(value) if isinstance(value, list) else value, type(limit.default)
        )
    return Target(**values)


def _mapping(text: object) -> dict[str, Any]:
    try:
        return _typed(json.loads(_typed(text, str)), dict)
    except (json.JSONDecodeError, RecursionError):
        raise BadRow(f"it holds {text!r:.40} in place of JSON") from None


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise BadRow(f"it holds {value!r:.40} in place of a value of type {kind.__name__}")
    return value


def _amount(value: object) -> float:
    if not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise BadRow(f"it holds {value!r:.40} in place of a time or a speed")
    return float(value)


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _json(value: object) -> str:
    # `default` catches NumPy's integers.
    return json.dumps(value, separators=(",", ":"), default=lambda number: number.item())
