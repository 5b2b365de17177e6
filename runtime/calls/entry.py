"""What calling a kernel, an op or a prepared program does: a warm look-up, else the whole way."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from tilecl.dsl.errors import KernelError
from tilecl.runtime import dispatch, scope
from tilecl.runtime.calls import outputs, running
from tilecl.runtime.calls.call import Call, misaligned
from tilecl.runtime.calls.warm import DECLINED, Warm
from tilecl.runtime.device import Device, check_process
from tilecl.runtime.executable import Executable
from tilecl.runtime.signatures.keys import key_of
from tilecl.runtime.tensors.tensor import Tensor

_WARM_ENTRIES = 4096

_answers, _scope = dispatch.answers, scope.current.get


class Entry(ABC):
    #: The parameters whose values are not in the signature, each with its position if it has one.
    _live: tuple[tuple[str, int | None], ...] = ()

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        values = [out, *args, *kwargs.values()] if kwargs else [out, *args]
        numbers = self._lift(values, len(args), kwargs) if self._live else None
        key = self, _scope().token, key_of(values, leaves), *kwargs
        warm = _answers.warm.get(key)
        if warm is not None and (result := warm.run(leaves, numbers)) is not DECLINED:
            return result
        try:
            return self._cold(key, args, kwargs, out)
        except KernelError as error:
            raise error.with_traceback(None) from error.__cause__

    @abstractmethod
    def _resolve(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """The call that these arguments stand for."""

    def _target(self, call: Call, targets: list[outputs.Target]) -> Device:
        return call.target(targets)

    def _build(self, call: Call, device: Device, unaligned: frozenset[int]) -> Executable:
        choice = dispatch.decide(call, device._record)
        return dispatch.build(call.trace, device, choice, unaligned)[0]

    def _lift(self, values: list[Any], count: int, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Take the run-time scalars out of a key's values, leaving their types."""
        numbers = {}
        for name, position in self._live:
            if position is None or position >= count:
                if name not in kwargs:
                    continue
                position = count + list(kwargs).index(name)
            numbers[name] = values[1 + position]
            values[1 + position] = type(numbers[name])
        return numbers

    def _cold(self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        table = _answers.warm
        call = self._resolve(args, kwargs)
        check_process()
        targets = outputs.targets(call.trace, out)
        device = self._target(call, targets)
        for listener in _scope().listeners:
            listener(call)
        results = running.launch(call, device, targets, lambda u: self._build(call, device, u))
        if warm := self._warmed(call, device, args, kwargs, out):
            if len(table) >= _WARM_ENTRIES:
                with suppress(KeyError, RuntimeError):  # another thread has changed the table
                    del table[next(iter(table))]
            table[key] = warm
        return outputs.returned(call, out, results)

    def _warmed(
        self, call: Call, device: Device, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any
    ) -> Warm | None:
        """The warm form of a call, if its key says all: it takes and fills plain tensors."""
        trace = call.trace
        given = [] if out is None else outputs.entries(trace, out)
        # A key lists the tensors as they were written: by position, then by keyword.
        rank = {name: at for at, name in enumerate(kwargs)}
        written = sorted(range(len(call.inputs)), key=lambda at: rank.get(call.names[at], -1))
        expected = [*given, *(call.inputs[at] for at in written)]
        leaves: list[Any] = []
        values = [out, *args, *kwargs.values()]
        numbers = self._lift(values, len(args), kwargs)
        key_of(values, leaves)
        if (
            not leaves
            or list(map(id, leaves)) != list(map(id, expected))
            or not all(type(leaf) is Tensor and leaf.device is device for leaf in leaves)
            or not all(tensor._layout.contiguous for tensor in given)
        ):
            return None
        offsets = [*call.offsets, *(tensor._offset for tensor in given)]
        executable = self._build(call, device, misaligned(trace, offsets))
        order = sorted(range(len(written)), key=written.__getitem__)
        return Warm(call, executable, order, list(numbers), allocate=out is None)
