"""tilecl: the public ops with `out=`, dispatched from the database named after the contender."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import metadata

import numpy as np
import pyopencl as cl
import pyopencl.array

import tilecl as tl
from benchmarks import data
from benchmarks.cases import Input
from benchmarks.timing import Loaded, Task
from tilecl import ops
from tilecl.dsl.compiler import VERSION
from tilecl.runtime import hardware

_GATHER = """
kernel void gather(global const uchar *from, global const long *at, global uchar *to) {
    to[get_global_id(0)] = from[at[get_global_id(0)]];
}
"""


class Library:
    def __init__(self, gpu: bool, lock) -> None:
        self.version = f"compiler {VERSION}, pyopencl {metadata.version('pyopencl')}"
        with tl.use(None) as device:
            self._queue = queue = device._queue
        self._gather = cl.Kernel(hardware.build(queue.context, queue.device, _GATHER, ""), "gather")

    def prepare(self, task: Task) -> tl.Prepared:
        os.environ["TILECL_DB"] = str(task.folder / f"{task.contender}.db")
        tl.reload()
        case = task.case
        return getattr(ops, case.op).prepare(*case.arguments(case.inputs), **case.params)

    @contextmanager
    def load(self, task: Task) -> Iterator[Loaded]:
        case, prepared = task.case, self.prepare(task)
        op, blocks, calls = getattr(ops, case.op), data.blocks(case), []
        quant = case.params.get("out_quant") or case.params.get("quant")
        if case.output.dtype.kind != "f":
            quant = quant or case.inputs[0].quant
        for _ in range(task.sets):
            inputs = [
                tl.tensor(self._repeated(block, tensor), quant=tensor.quant)
                for block, tensor in zip(blocks, case.inputs, strict=True)
            ]
            # All ones is a NaN, so a float that is left unwritten fails the check.
            poison = np.full(data.BLOCK, -1).astype(f"u{case.output.dtype.itemsize}")
            result = self._repeated(poison, case.output)
            out = tl.tensor(result, quant=quant)
            calls.append(partial(op, *case.arguments(inputs), **case.params, out=out))

        def lap() -> None:
            for call in calls:
                call()

        notes = {
            "origin": prepared.origin,
            "config": prepared.config,
            "temp_bytes": prepared.temp_bytes,
        }
        yield Loaded(lap, tl.synchronize, partial(self._read, result), notes)

    def probe(self) -> None:
        cl.array.to_device(self._queue, np.ones(1, np.int32)).get()

    def _repeated(self, block: np.ndarray, tensor: Input) -> cl.array.Array:
        # Not from tilecl's pool, which would keep gigabytes in each idle worker.
        array = cl.array.empty(self._queue, tensor.shape, tensor.dtype)
        block = block[: tensor.size]
        cl.enqueue_copy(self._queue, array.data, block)
        filled = block.nbytes
        while count := min(filled, array.nbytes - filled):
            cl.enqueue_copy(
                self._queue, array.data, array.data, byte_count=count, dst_offset=filled
            )
            filled += count
        return array

    def _read(self, array: cl.array.Array, positions: np.ndarray) -> np.ndarray:
        size = array.dtype.itemsize
        at = cl.array.to_device(self._queue, (positions[:, None] * size + np.arange(size)).ravel())
        picked = cl.array.empty(self._queue, at.shape, np.uint8)
        self._gather(self._queue, at.shape, None, array.data, at.data, picked.data)
        return picked.get().view(array.dtype)
