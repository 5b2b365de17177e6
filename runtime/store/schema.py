"""The tables of version 1. Every later release must open them: tests hold a copy."""

from typing import Any

from sqlalchemy import BigInteger, Column, Double, Index, Integer, MetaData, Table, Text

metadata = MetaData()


def _required(kind: Any, *names: str, key: bool = False) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, primary_key=key) for name in names]


version = Table("tilecl_schema", metadata, *_required(Integer, "version"))

devices = Table(
    "devices",
    metadata,
    *_required(Text, "id", key=True),
    *_required(Text, "platform", "vendor", "name", "c_version"),
    *_required(Integer, "compute_units"),
    *_required(Text, "driver", "limits"),
    sqlite_with_rowid=False,
)

winners = Table(
    "winners",
    metadata,
    *_required(Text, "device", "hash", key=True),
    *_required(Text, "name", "family", "extents", "signature", "config", "compiler", "driver"),
    *_required(Double, "volume", "time_us", "default_time_us", "seconds"),
    *_required(BigInteger, "rank", "trials", "bytes_moved", "tuned_at"),
    Column("copy_gbps", Double),
    # For the report alone: it is neither built nor exported.
    Column("source", Text),
    Index("winners_by_shape", "device", "family", "rank", "volume", "extents", "tuned_at"),
)

searches = Table(
    "searches",
    metadata,
    *_required(Text, "id", key=True),
    *_required(Text, "device", "hash", "name", "family", "extents", "signature"),
    *_required(Text, "compiler", "driver"),
    *_required(Double, "started_at"),
    Index("searches_by_workload", "device", "hash"),
)

trials = Table(
    "trials",
    metadata,
    *_required(Text, "search", key=True),
    *_required(Integer, "number", key=True),
    *_required(Text, "config", "status", "reason", "source_hash"),
    *_required(Double, "seconds"),
    Column("time_us", Double),
)
