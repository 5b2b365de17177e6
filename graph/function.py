"""`tl.compile`: a function of tensors, traced once for each signature and replayed."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tilecl.dsl.compiled import ALIGNMENT, Launch
from tilecl.dsl.errors import ArgumentError
from tilecl.dsl.language.scalars import scalar_parameters
from tilecl.dsl.sizes import Lengths
from tilecl.graph import trees
from tilecl.graph.arguments import SortedArguments, sorted_arguments, traced_arguments
from tilecl.graph.building import Circumstances
from tilecl.graph.capture import captured, stored
from tilecl.graph.interpreting import interpreted
from tilecl.graph.methods import BoundMethod
from tilecl.graph.replay import Replay, SharedArena
from tilecl.graph.specialization import Specialization
from tilecl.graph.warm import WarmReplay
from tilecl.runtime import device as devices
from tilecl.runtime import dispatch, inlining, recording, scope
from tilecl.runtime.bounded import Lru
from tilecl.runtime.calls import aliasing, outputs, running
from tilecl.runtime.calls.call import device_of
from tilecl.runtime.calls.entry import WarmEntry, own_view
from tilecl.runtime.definition import UserFunction, brief_errors
from tilecl.runtime.device import Device, check_process, connection_of
from tilecl.runtime.prepared import prepared_for
from tilecl.runtime.signatures.keys import key_of
from tilecl.runtime.signatures.parameters import Described
from tilecl.runtime.signatures.reach import reach
from tilecl.runtime.signatures.watch import Watch
from tilecl.runtime.tensors import foreign
from tilecl.runtime.tensors.layout import Layout
from tilecl.runtime.tensors.place import Place, upload
from tilecl.runtime.tensors.tensor import Tensor, place_of
from tilecl.runtime.workload import Workload

_SIGNATURES = 256

_hearings = itertools.count()
#: Signatures, each with the arguments and the device of its first call.
Heard = dict[Specialization, tuple[SortedArguments, Device]]
_heard: ContextVar[Heard | None] = ContextVar("tilecl.heard", default=None)


@contextmanager
def programs_called() -> Iterator[Heard]:
    """Gathers each signature of a compiled function that is called in the block."""
    heard: Heard = {}
    token = _heard.set(heard)
    try:
        with scope.changed(f"programs {next(_hearings)}"):
            yield heard
    finally:
        _heard.reset(token)


class ResolvedCall(NamedTuple):
    special: Specialization
    arguments: SortedArguments
    watch: Watch

    @property
    def lengths(self) -> Lengths:
        return self.arguments.inputs.lengths.values

    @property
    def results(self) -> list[Layout]:
        self.special.check(self.lengths)
        return [layout.at(self.lengths) for layout in self.special.captured.results]

    def device(self, targets: Collection[object] = ()) -> Device | None:
        live = map(Tensor, self.special.captured.live.values())
        return device_of([*self.arguments.inputs.found, *targets, *live])

    def targets(self, out: Any) -> list[outputs.Destination]:
        return trees.targets(self.special.captured.tree, out, self.results)

    def places(self, device: Device | None) -> list[Place]:
        """The arguments, with those on the host copied to `device`."""
        inputs = self.arguments.inputs
        for at in self.special.written:
            if not isinstance(inputs.found[at], Tensor):
                raise aliasing.read_only(self.special.name, inputs.names[at])
        return [
            place_of(found)
            if isinstance(found, Tensor)
            else upload(np.asarray(found), each, device)
            for found, each in zip(inputs.found, inputs.layouts, strict=True)
        ]

    def circumstances(self, device: Device, places: list[Place | None]) -> Circumstances:
        """`places` are those of its arguments and then outputs."""
        count = len(self.arguments.inputs.found)
        numbers = [*range(count), *self.special.captured.graph.outputs]
        offsets = (p.offset % (ALIGNMENT // p.layout.itemsize) if p else 0 for p in places)
        starts = {n: offset for n, offset in zip(numbers, offsets, strict=False) if offset}
        return self.special.circumstances(connection_of(device).limits, starts, self.lengths)

    @property
    def examples(self) -> list[foreign.Input]:
        """The tensors whose kind of array the results take."""
        return self.arguments.inputs.found or list(map(Tensor, self.special.captured.live.values()))

    def returned(self, out: Any, results: list[Any]) -> Any:
        tree = self.special.captured.tree
        pairs = zip(trees.entries(tree, out), results, strict=True)
        found = [outputs.converted(new, self.examples) if o is None else o for (_, o), new in pairs]
        return trees.filled(tree, found)


class _Replaying(WarmEntry):
    """What runs a planned program."""

    _function: Callable[..., Any]

    @abstractmethod
    def _resolve(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ResolvedCall: ...

    def _replay(self, call: ResolvedCall, device: Device, given: Circumstances) -> Replay:
        return call.special.replay(device, given)

    def _target(self, found: Device | None) -> Device:
        return devices.find(found)

    def _cold(
        self,
        key: Hashable,
        leaves: list[Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        out: Any,
    ) -> Any:
        if inlining.begins(args, kwargs, out):
            return inlining.delivered(self._function(*args, **kwargs), out)
        if recording.recorder():
            return _stored_into(self._function(*args, **kwargs), out)
        epoch = dispatch.answers.epoch
        args, kwargs, own = trees.rebuilt(own_view, (args, kwargs, out))
        call = self._resolve(args, kwargs)
        check_process()
        special, targets = call.special, call.targets(own)
        device = self._target(call.device(targets))
        arguments = call.places(device)
        _announce(call, device, arguments)
        results = [
            running.place_for(layout, None if _is_live(special, to) else to, device, arguments)
            for layout, to in zip(call.results, targets, strict=True)
        ]
        replay = self._replay(call, device, call.circumstances(device, [*arguments, *results]))
        replay.run([*arguments, *results], call.arguments.numbers, call.lengths)
        running.deliver(results, targets)
        found = call.arguments.inputs.found
        foreign.note_written([*targets, *(found[at] for at in special.written)])

        values, fresh = [own, *args, *kwargs.values()], list[Any]()
        self._lift(values, len(args), kwargs)
        key_of(values, fresh)
        positions = {id(leaf): at for at, leaf in enumerate(fresh)}
        order = [positions.get(id(p), -1) for p in (*arguments, *results * (out is not None))]
        if sorted(order) == list(range(len(leaves))) and (order or special.live):
            pairs = zip(call.arguments.scalars, call.arguments.numbers, strict=True)
            scalars = [(name, dtype, value) for (name, dtype), value in pairs]
            warm = WarmReplay(special, replay, order, scalars, call.watch, epoch, call.lengths)
            self._warm.put(key, warm)
        return call.returned(out, results)


class CompiledFunction(UserFunction, _Replaying):
    """Call it on tensors or arrays, with `out=` if you have places for the results."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        super().__init__(function, name)
        self._traced: Lru[Specialization] = Lru(_SIGNATURES)
        #: By signature: what its last call found, which holds while nothing watched has changed.
        self._latest: Lru[tuple[Specialization, Watch]] = Lru(_SIGNATURES)
        self._counters: set[str] = set()
        self._arenas: WeakValueDictionary[Device, SharedArena] = WeakValueDictionary()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else BoundMethod(self, instance)

    @brief_errors
    def interpret(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """What a call would return, computed call by call by NumPy with no OpenCL device."""
        call = self._specialize(args, kwargs)
        trace, targets = call.special.with_constants(), call.targets(out)
        computed = interpreted(trace, call.places(None), call.arguments.numbers, call.lengths)
        kept = running.kept(computed, call.results, targets, call.examples, call.device(targets))
        return call.returned(out, kept)

    @brief_errors
    def infer(self, /, *args: Any, **kwargs: Any) -> Any:
        """The results, with `(shape, dtype)` for each tensor. This needs no device."""
        call = self._specialize(args, kwargs, values=False)
        results = [(layout.shape, np.dtype(layout.dtype)) for layout in call.results]
        return trees.filled(call.special.captured.tree, results)

    @brief_errors
    def prepare(self, /, *args: Any, **kwargs: Any) -> PreparedFunction:
        """Plan and build this call without running it."""
        return PreparedFunction(self, self._specialize(args, kwargs, values=False))

    def clear_cache(self) -> None:
        """Trace again at the next call: for a change that is not watched, as in an array."""
        self._traced.clear()
        self._latest.clear()
        super().clear_cache()

    def _read_parameters(self) -> None:
        super()._read_parameters()
        self._scalars = scalar_parameters(self._function)
        self._live = self._parameters.live(self._scalars)

    def _resolve(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ResolvedCall:
        return self._apart(self._specialize(args, kwargs), args, kwargs)

    def _apart(
        self, call: ResolvedCall, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> ResolvedCall:
        """The call, or if it stores into memory that an argument shares, one traced to see that."""
        special, found = call.special, call.arguments.inputs.found
        places = {at: place_of(each) for at, each in enumerate(found) if isinstance(each, Tensor)}
        shared = {at for at, place in places.items() if place.address in special.live_written}
        for at in filter(places.__contains__, special.written):
            rivals = {n for n, p in places.items() if aliasing.share_elements(p, places[at])}
            shared |= rivals if len(rivals) > 1 or places[at].address in special.live else set()
        addresses = {places[at].address for at in shared}
        live = {at for at, place in places.items() if place.address in addresses}
        return self._specialize(args, kwargs, live=live) if live else call

    def _specialize(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        values: bool = True,
        live: Collection[int] = (),
    ) -> ResolvedCall:
        """The trace for these arguments. Without `values`, stand-ins will do."""
        given = sorted_arguments(self._match(args, kwargs), self._scalars, values, live)
        latest = self._latest.peek(key := given.key)
        if latest is None or latest[1].moved():
            watch = reach(self._function, given.objects, contents=False).less(self._counters)
            special = self._traced.peek((key, watch.key()))
            if special is None:
                special = self._trace(given)
                self._counters |= watch.counters()
                watch = watch.less(self._counters)
            latest = self._traced.put((key, watch.key()), special), watch
        return ResolvedCall(self._latest.put(key, latest)[0], given, latest[1])

    def _trace(self, given: SortedArguments) -> Specialization:
        # What is kept to trace again must hold neither the call's tensors nor this object.
        apply = functools.partial(self._parameters.apply, self._function)
        taken, numbers, layouts = given.taken, given.numbers, given.inputs.layouts
        device = device_of(given.inputs.found)

        def run(tensors: list[Tensor]) -> Any:
            return apply(traced_arguments(taken, tensors, numbers))

        signature = str(Described(self._parameters, taken))
        lengths = given.inputs.lengths.values
        return Specialization(
            self.name, signature, lambda: captured(run, layouts, device), self._arenas, lengths
        )


class PreparedFunction(_Replaying):
    """Call it as you would the function, on tensors of the same signature at any offset."""

    def __init__(self, owner: CompiledFunction, call: ResolvedCall) -> None:
        super().__init__()
        self._owner, self._function, self._live = owner, owner._function, owner._live
        self._special, self._key = call.special, call.arguments.key
        self._watch, self._device = call.watch.given(), devices.find(call.device())
        found = call.arguments.inputs.found
        places = [place_of(x) if isinstance(x, Tensor) else None for x in found]
        replay = call.special.replay(
            self._device, given := call.circumstances(self._device, places)
        )
        self._program, self._lengths = replay.program, call.lengths
        # Held here so that it never has to be built again.
        self._replays = {(call.special, given): replay}

    @property
    def launches(self) -> tuple[Launch, ...]:
        """All of them, in order."""
        return tuple(each.launch for each in self._program.launches)

    @property
    def temp_bytes(self) -> int:
        """The arena: all the memory that it needs beside arguments, results and constants."""
        return self._program.temp_bytes

    @property
    def source(self) -> str:
        """The OpenCL C of its distinct programs."""
        return self._program.source

    @property
    def workloads(self) -> list[Workload]:
        """One for each distinct fused group."""
        return self._special.workloads(
            connection_of(self._device).limits, self._device, self._lengths
        )

    def __str__(self) -> str:
        return str(self._program)

    def __repr__(self) -> str:
        return f"<PreparedFunction {self._special.name} on {self._device.name}>"

    def _resolve(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ResolvedCall:
        owner, special = self._owner, self._special
        given = sorted_arguments(owner._match(args, kwargs), owner._scalars, values=True)
        if given.key != self._key:
            raise ArgumentError(
                f"The arguments are ({Described(owner._parameters, given.taken)}), but this was "
                f"prepared for {special.name}({special.signature})."
            )
        if self._watch.moved():
            raise ArgumentError(
                f"Something that an argument holds has changed since {special.name}"
                f"({special.signature}) was prepared. Prepare it again."
            )
        return owner._apart(ResolvedCall(special, given, self._watch), args, kwargs)

    def _target(self, found: Device | None) -> Device:
        return prepared_for(self._device, found)

    def _replay(self, call: ResolvedCall, device: Device, given: Circumstances) -> Replay:
        if (key := (call.special, given)) not in self._replays:
            self._replays[key] = call.special.replay(device, given)
        return self._replays[key]


def compile(function: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Any:
    """Fuse the kernels and ops that a function calls, plan their memory, and replay them.

    A NumPy array that it closes over is a constant. A `Tensor` is read at each call.
    """
    if function is None:
        return functools.partial(CompiledFunction, name=name)
    return CompiledFunction(function, name)


def _announce(resolved: ResolvedCall, device: Device, arguments: list[Place]) -> None:
    special, lengths = resolved.special, resolved.lengths
    if (heard := _heard.get()) is not None:
        heard.setdefault(special, (resolved.arguments, device))
    for listener in scope.current.get().listeners:
        with devices.use(device):
            for call in special.calls_on(device, arguments, resolved.arguments.numbers, lengths):
                listener(call)


def _is_live(special: Specialization, target: outputs.Destination) -> bool:
    return isinstance(target, Tensor) and place_of(target).address in special.live


def _stored_into(returned: Any, out: Any) -> Any:
    """The results of a function that is called while another is traced."""
    if out is None:
        return returned
    results: list[Tensor] = []

    def leaf(value: Any) -> Any:
        results.extend([value] if isinstance(value, Tensor) else [])
        return trees.Leaf(len(results) - 1) if isinstance(value, Tensor) else value

    tree = trees.rebuilt(leaf, returned)
    targets = trees.targets(tree, out, [place_of(result).layout for result in results])
    return trees.filled(tree, list(map(stored, results, targets)))
