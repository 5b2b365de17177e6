"""Shares a model's budget among its layers, by each one's share of the model's time."""

import math
from collections import Counter
from collections.abc import Mapping

import tilecl as tl
from tilecl import tuner
from tilecl.dsl.compiler import VERSION
from tilecl.interop.layers import Model
from tilecl.runtime.store.database import Database

#: This much of a budget is spread evenly, so that the smallest layer gets some trials too.
_EVEN = 0.1


def share(
    budget: float, weights: Mapping[str, float], spent: Mapping[str, float]
) -> dict[str, float]:
    """The seconds to ask for each layer, those that it has already had included.

    Weights are measured, and differ a little from run to run. So what is left of the budget goes
    to the layers that are behind, and a model that has had its budget is not tuned again.
    """
    total, count = sum(weights.values()), len(weights)
    due = {
        key: budget * (_EVEN / count + (1 - _EVEN) * (weight / total if total else 1 / count))
        for key, weight in weights.items()
    }
    behind = {key: max(0.0, due[key] - spent.get(key, 0.0)) for key in due}
    left = budget - sum(spent.values())
    scale = min(1.0, left / sum(behind.values())) if left > 1e-6 * budget else 0.0
    return {key: spent.get(key, 0.0) + scale * behind[key] or due[key] for key in due}


def measured(
    model: Model, budget: float, device: tl.Device, database: Database, force: bool
) -> dict[str, float]:
    """Seconds by workload hash, from the times of the default configs on this device."""
    record = device._record
    workloads = {layer.workload._key.hash: layer.workload for layer in model.layers}
    stored = {key: database.winner(record, workload._key) for key, workload in workloads.items()}
    fresh = {key: w for key, w in stored.items() if w and not w.stale(VERSION, record)}
    times = {key: winner.default_time_us for key, winner in fresh.items()}
    if unknown := [key for key in workloads if key not in times]:
        with tl.untuned():
            timed = tuner.bench([workloads[key] for key in unknown], device=device)
        times |= {key: t.default_time_us or 0.0 for key, t in zip(unknown, timed, strict=True)}
    spent = {} if force else {key: winner.seconds for key, winner in fresh.items()}
    return share(budget, _weights(model, times), spent)


def estimated(model: Model, budget: float) -> dict[str, float]:
    """Seconds by workload hash, from counts of operations: a fleet has no one device to time."""
    work = {layer.workload._key.hash: _operations(layer.workload) for layer in model.layers}
    return share(budget, _weights(model, work), {})


def _weights(model: Model, costs: Mapping[str, float]) -> dict[str, float]:
    # Layers that differ only in their scales share a hash, and so a search.
    calls: Counter[str] = Counter()
    for layer in model.layers:
        calls[layer.workload._key.hash] += layer.count
    return {key: count * costs[key] for key, count in calls.items()}


def _operations(workload: tl.Workload) -> float:
    nodes = (node for loop in workload._program.loops for node in loop.nodes)
    return sum(math.prod(axis.extent for axis in node.axes) for node in nodes)
