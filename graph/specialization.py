"""A function traced for one signature, and all that is derived from that for devices."""

from __future__ import annotations

from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from tilecl.dsl import sizes, variants
from tilecl.dsl.errors import ArgumentError
from tilecl.dsl.ir import Number
from tilecl.dsl.target import Target
from tilecl.graph import building, folding
from tilecl.graph.building import Circumstances
from tilecl.graph.capture import Captured
from tilecl.graph.description import PlannedProgram
from tilecl.graph.planning import FusedGraph, fused
from tilecl.graph.rehearsal import rehearsed
from tilecl.graph.replay import Replay, SharedArena
from tilecl.graph.settings import calls_in_setting
from tilecl.runtime import dispatch, scope
from tilecl.runtime.bounded import Lru
from tilecl.runtime.calls.call import Call
from tilecl.runtime.device import Device, connection_of
from tilecl.runtime.store.records import DeviceRecord
from tilecl.runtime.tensors.dynamic import check_extents
from tilecl.runtime.tensors.layout import Layout
from tilecl.runtime.tensors.place import Place, upload
from tilecl.runtime.tensors.tensor import Tensor, place_of
from tilecl.runtime.workload import Workload

#: The host keeps constants of up to this many bytes in all, once a device has them.
_KEPT_BYTES = 1 << 20

#: By device and digest, so that signatures and functions share their weights.
_uploaded: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()


class Specialization:
    def __init__(
        self,
        name: str,
        signature: str,
        trace: Callable[[], Captured],
        arenas: MutableMapping[Device, SharedArena],
        lengths: sizes.Lengths,
    ) -> None:
        """`arenas` are shared with the function's other signatures."""
        self.name, self.signature, self._trace, self._arenas = name, signature, trace, arenas
        #: Those of the call that was traced.
        self.lengths = lengths
        self.captured = trace()
        graph = self.captured.graph
        #: The positions of the arguments that it stores into.
        self.written = sorted(n for n in graph.updated if graph.storages[n].kind == "argument")
        #: The addresses of the live tensors, and of those that it stores into.
        self.live = {place.address for place in self.captured.live.values()}
        self.live_written = {
            place.address for n, place in self.captured.live.items() if n in graph.updated
        }
        traces = dict.fromkeys(call.call.trace for call in graph.calls)
        self._signed = {n: None for trace in traces for n in trace.signed_extents}
        self._steps: dict[str, int] = {}
        for name, step in (pair for trace in traces for pair in trace.aligning_steps.items()):
            self._steps[name] = max(step, self._steps.get(name, 1))
        self._fused: Lru[FusedGraph] = Lru(4)
        self._constants: dict[Device, dict[int, Tensor]] = {}
        self._by_scope: Lru[Replay] = Lru(8)
        self._by_code: WeakValueDictionary[Hashable, Replay] = WeakValueDictionary()

    def check(self, lengths: sizes.Lengths) -> None:
        check_extents(self._signed, lengths, self.name)

    def circumstances(
        self, target: Target, starts: Mapping[int, int], lengths: sizes.Lengths
    ) -> Circumstances:
        """`starts` has the offset of each given storage that is not aligned."""
        graph = self.captured.graph
        if not graph.symbols:
            return Circumstances(tuple(starts.items()))
        variant, aligned = variants.variant_on(
            target, graph.symbols, lengths, self._steps, not starts
        )
        given = [n for n, each in enumerate(graph.storages) if each.kind == "argument"]
        return Circumstances(
            tuple((n, 1) for n in (*given, *graph.outputs) if not aligned), variant
        )

    def with_constants(self) -> Captured:
        """The trace with the values of its constants, for which it may be made again."""
        captured = self.captured
        if captured.constants.keys() == captured.digests.keys():
            return captured
        again = self._trace()
        if again.digests != captured.digests:
            raise ArgumentError(
                f"An array that {self.name} closes over has changed since its first call, and "
                "arrays are constants. Use a Tensor, or call `clear_cache()` after a change."
            )
        return replace(captured, constants=again.constants)

    def fused(self, target: Target) -> FusedGraph:
        return self._fused.get(target, lambda: fused(self.captured.graph, target))

    def workloads(
        self, target: Target, device: Device | None = None, lengths: sizes.Lengths | None = None
    ) -> list[Workload]:
        """One for each distinct group. On a device, it has the values of the function's own."""
        lengths = lengths or self.lengths
        calls: Iterable[Call] = (c.at(lengths) for c in calls_in_setting(self.fused(target).graph))
        if device:
            calls = self.calls_on(device, (), None, lengths)
        return [Workload(call, device) for call in {call.identity: call for call in calls}.values()]

    def calls_on(
        self,
        device: Device,
        arguments: Sequence[Place],
        numbers: Sequence[Number] | None,
        lengths: sizes.Lengths,
    ) -> Iterator[Call]:
        """Its groups, with those of their tensors that have values before a run, or steer them."""
        places = dict(enumerate(arguments)) | self.captured.live_memories
        places |= {number: place_of(tensor) for number, tensor in self._on(device).items()}
        graph = self.fused(connection_of(device).limits).graph
        return rehearsed(graph, places, numbers, lengths, device)

    def planned(self, record: DeviceRecord, variant: variants.Variant = ()) -> PlannedProgram:
        """What would run on aligned arguments on a kind of device, which need not be present."""
        graph = self.fused(record.limits).graph
        variant = variant or variants.general(graph.symbols)
        return building.foreseen(self.name, graph, record, variant)

    def constants(
        self, target: Target, wanted: set[int] | None = None, device: Device | None = None
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        """The storage and the values of each constant that a launch reads, or that is `wanted`."""
        plan = self.fused(target)
        wanted = _constants_of(plan) if wanted is None else wanted
        if wanted:
            given = self.with_constants().constants
            yield from folding.values_of(plan.folds, given, wanted, device)

    def replay(self, device: Device, given: Circumstances) -> Replay:
        key = device, given, scope.current.get().token, dispatch.answers.epoch
        return self._by_scope.get(key, lambda: self._replay(device, given))

    def _replay(self, device: Device, given: Circumstances) -> Replay:
        target = connection_of(device).limits
        graph = self.fused(target).graph
        program = building.built(self.name, graph, given, device)
        launches = (
            (g.compiled.source, g.compiled.launches, g.choice.origin) for g in program.groups
        )
        if (replay := self._by_code.get(key := (device, *launches))) is None:
            held = {n: place_of(tensor).memory for n, tensor in self._on(device).items()}
            held |= {n: place.memory for n, place in self.captured.live.items()}
            arena = self._arenas.setdefault(device, SharedArena(device))
            replay = self._by_code[key] = Replay(program, arena, held)
        return replay

    def _on(self, device: Device) -> dict[int, Tensor]:
        """The constants on a device."""
        if device not in self._constants:
            target = connection_of(device).limits
            plan = self.fused(target)
            digests = folding.digests_of(plan.folds, self.captured.digests)
            known = {n: _uploaded.get((device, digests[n])) for n in _constants_of(plan)}
            tensors = {n: tensor for n, tensor in known.items() if tensor is not None}
            for number, values in self.constants(target, known.keys() - tensors.keys(), device):
                layout = Layout.of(values.shape, plan.graph.storages[number].layout.dtype)
                tensors[number] = Tensor(upload(values, layout, device))
                _uploaded[device, digests[number]] = tensors[number]
            self._constants[device] = tensors
            if sum(values.nbytes for values in self.captured.constants.values()) > _KEPT_BYTES:
                self.captured = replace(self.captured, constants={})
        return self._constants[device]


def _constants_of(plan: FusedGraph) -> set[int]:
    used = {number for call in plan.graph.calls for number in call.storages}
    return {number for number in used if plan.graph.storages[number].kind == "constant"}
