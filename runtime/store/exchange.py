"""Winners as text: writes an export, and reads one back, or another database, as untrusted data.

An export is one JSON document with a line for each device and each winner, in a fixed order.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from tilecl.dsl.errors import StoreError
from tilecl.dsl.target import Target
from tilecl.runtime.messages import warn
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.location import File, locate
from tilecl.runtime.store.records import Config, DeviceRecord, Winner, WorkloadKey
from tilecl.runtime.store.rows import completed

FORMAT = "tilecl winners"
VERSION = 1

_LIMITS = TypeAdapter(Target)


def _plain_config(config: dict[str, Any]) -> Config:
    for knob, value in config.items():
        if not _is_word(knob):
            raise ValueError(f"{knob!r:.60} is not the name of a knob")
        if not (_is_word(value) or (isinstance(value, int) and abs(value) < 2**63)):
            raise ValueError(f"{knob} is {value!r:.60}, not a whole number or a short name")
    return config


def _is_word(text: object) -> bool:
    return isinstance(text, str) and len(text) <= 200 and text.isprintable()


def _possible_limits(stored: dict[str, Any]) -> Target:
    limits = _LIMITS.validate_json(json.dumps(stored), strict=True)
    sizes: tuple[int, ...] = (limits.compute_units, limits.max_group_size, *limits.max_group_shape)
    sizes += (limits.lanes, limits.registers, limits.unit_registers, limits.unit_items)
    sizes += (limits.line_bytes,)
    numbers = [value for value in astuple(limits) if isinstance(value, int)]
    costs = limits.launch_us, limits.latency_us, limits.instruction_us, limits.byte_cost
    if not all(0 < cost < 1e9 for cost in costs):
        raise ValueError("no device has such costs")
    if min(*sizes, limits.vector_width) < 1 or min(numbers) < 0 or max(*sizes, *numbers) >= 2**63:
        raise ValueError("no device has such limits")
    return limits


Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Key = Annotated[Text, Field(min_length=1, max_length=1000)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Amount = Annotated[float, Field(ge=0, lt=1e15, allow_inf_nan=False)]


class _Data(BaseModel):
    # Keys that a later release adds are ignored.
    model_config = ConfigDict(strict=True)


class _DeviceData(_Data):
    platform: Text
    vendor: Text
    name: Text
    c_version: Text
    compute_units: Annotated[int, Field(ge=0, lt=2**31)]
    limits: Annotated[Any, AfterValidator(_possible_limits)]


class _WinnerData(_Data):
    name: Text
    signature: Text
    config: Annotated[dict[str, Any], Field(max_length=1000), AfterValidator(_plain_config)]
    time_us: Amount
    default_time_us: Amount
    seconds: Amount
    trials: Count
    bytes_moved: Count
    copy_gbps: Amount | None
    tuned_at: Count
    compiler: Text
    driver: Text
    device: Text
    hash: Key
    family: Key
    extents: Annotated[list[Count], Field(max_length=1000)]


class _Export(_Data):
    devices: dict[str, _DeviceData]
    winners: list[_WinnerData]


def dumps(winners: Sequence[Winner]) -> str:
    """The same winners give the same text."""
    document = _document(winners)
    devices = (f"{json.dumps(label)}: {json.dumps(d)}" for label, d in document["devices"].items())
    return (
        f'{{"format": "{FORMAT}", "version": {VERSION},\n'
        f'"devices": {{\n{_lines(devices)}}},\n'
        f'"winners": [\n{_lines(map(json.dumps, document["winners"]))}]}}\n'
    )


def load(source: str | os.PathLike[str]) -> list[Winner]:
    """The winners of an export, or of a database named by its path or URL."""
    location = locate(source)
    if isinstance(location, File) and not is_sqlite(location.path):
        return _validated(_parse(location.path), str(source))
    with Database(location) as database:
        database.check_structure()
        return _validated(_document(database.winners()), str(database))


def is_sqlite(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _lines(items: Iterable[str]) -> str:
    text = ",\n".join(items)
    return text and text + "\n"


def _document(winners: Sequence[Winner]) -> dict[str, Any]:
    devices = {winner.device.id: winner.device for winner in winners}
    return {
        "devices": {
            label: {name: value for name, value in asdict(device).items() if name != "driver"}
            for label, device in devices.items()
        },
        "winners": [_entry(winner) for winner in winners],
    }


def _entry(winner: Winner) -> dict[str, Any]:
    fields = {
        **vars(winner),
        **vars(winner.key),
        "config": dict(sorted(winner.config.items())),
        "device": winner.device.id,
        "driver": winner.device.driver,
        "extents": list(winner.key.extents),
    }
    return {name: fields[name] for name in _WinnerData.model_fields}


def _parse(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise StoreError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise StoreError(f"{path} is neither a whole export nor a database: {error}") from None
    match document:
        case {"format": kind, "version": version} if kind == FORMAT:
            if not (isinstance(version, int) and version > 0):
                raise StoreError(f"{path}: version: {version!r:.60} is not a whole number above 0")
            if version > VERSION:
                raise StoreError(f"{path} has a newer format, version {version}: upgrade tilecl")
            return dict(document)
    raise StoreError(f"{path} is not a file that `tilecl db export` wrote")


def _validated(document: dict[str, Any], source: str) -> list[Winner]:
    try:
        export = _Export.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        match first["loc"]:
            case ("winners", int(index), *keys):
                place = [f"winner {index + 1}", *keys]
            case keys:
                place = list(keys)
        problem = first["msg"].removeprefix("Value error, ")
        raise StoreError(f"{source}: {', '.join(map(str, place))}: {problem}") from None
    devices = {
        label: completed(DeviceRecord(**dict(d), driver=""), document["devices"][label]["limits"])
        for label, d in export.devices.items()
    }
    for label, device in devices.items():
        if label != device.id:
            warn(f"{source}: device {label} has been edited, and is now another: {device.name!r}")
    drivers: dict[tuple[str, str], DeviceRecord] = {}
    winners = []
    for number, entry in enumerate(export.winners, 1):
        fields = dict(vars(entry))
        label, driver = fields.pop("device"), fields.pop("driver")
        if label not in devices:
            raise StoreError(f"{source}: winner {number}, device: {label!r:.60} is not listed")
        if (label, driver) not in drivers:
            drivers[label, driver] = replace(devices[label], driver=driver)
        fields["extents"] = tuple(entry.extents)
        key = WorkloadKey(**{name: fields.pop(name) for name in WorkloadKey.__match_args__})
        winners.append(Winner(drivers[label, driver], key, **fields))
    return winners
