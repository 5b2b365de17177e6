"""Each library's best way to run a network. Each is imported only by the process that times it."""

import functools
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.networks.races import Race


@dataclass
class Ready:
    """A network that has run once, with its input on the device."""

    call: Callable[[], Any]
    wait: Callable[[], object]
    read: Callable[[], np.ndarray]
    #: Columns of the results' table.
    notes: dict[str, float]
    #: Those that are known only after tuning, and a `read`.
    later_notes: Callable[[], dict[str, float]] = dict
    #: Only tilecl has the rest. This tunes it for so many seconds, and gives the trials.
    tune: Callable[[float], int] | None = None
    #: In its block, calls run default configs.
    untuned: Callable[[], AbstractContextManager[object]] | None = None


def tilecl(race: Race, file: Path, x: np.ndarray) -> Ready:
    import tilecl as tl
    from tilecl import interop, tuner
    from tilecl.runtime.device import connection_of

    tensor, start = tl.tensor(x), time.perf_counter()
    model = interop.load(file)
    (y,) = model(tensor)
    tl.synchronize()
    seconds, prepared = time.perf_counter() - start, model.prepare(tensor)
    beside = connection_of(y.device).queue.pool.active_bytes - prepared.temp_bytes
    call = functools.partial(model, tensor)

    def tune(seconds: float) -> int:
        with tl.capture() as workloads:
            call()
        return sum(result.trials for result in tuner.tune(workloads, total=seconds, program=call))

    def planned() -> dict[str, float]:
        now = model.prepare(tensor)
        return {"launches": len(now.launches), "memory_mb": (beside + now.temp_bytes) / 1e6}

    def read() -> np.ndarray:
        return call()[0].numpy()

    return Ready(call, tl.synchronize, read, {"first_run_s": seconds}, planned, tune, tl.untuned)


def compiled_pytorch(race: Race, file: Path, x: np.ndarray) -> Ready:
    """Channels-last, with frozen weights and no TF32, and replayed from a CUDA graph."""
    import torch

    from benchmarks.networks import zoo

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    layout = torch.channels_last if x.ndim == 4 else torch.preserve_format
    network = zoo.network(race).to("cuda", getattr(torch, race.dtype), memory_format=layout)
    tensor = torch.from_numpy(x).to("cuda", memory_format=layout)
    compiled = torch.compile(
        network, options={"freezing": True, "freezing_discard_parameters": True}
    )
    stream, graph, memory = torch.cuda.Stream(), torch.cuda.CUDAGraph(), {}

    def warm() -> None:
        with torch.no_grad(), torch.cuda.stream(stream):
            for _ in range(3):
                compiled(tensor)
        torch.cuda.synchronize()

    @functools.cache
    def captured() -> torch.Tensor:
        warm()
        torch.cuda.reset_peak_memory_stats()
        with torch.cuda.graph(graph):
            y = compiled(tensor)
        graph.replay()
        memory["peer_memory_mb"] = torch.cuda.max_memory_allocated() / 1e6
        return y

    # Each thread times cuDNN's kernels anew. So they are chosen at the first `read`, when no other
    # race is being prepared.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(warm).result()
    return Ready(
        graph.replay, torch.cuda.synchronize, lambda: captured().cpu().numpy(), {}, memory.copy
    )


def onnx_runtime(race: Race, file: Path, x: np.ndarray) -> Ready:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _cores()
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    call = functools.partial(session.run, None, {"x": x})
    return Ready(call, lambda: None, lambda: call()[0], {})


def litert(race: Race, file: Path, x: np.ndarray, kernels: str = "AUTO") -> Ready:
    """By default with XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType[kernels]
    engine = Interpreter(str(file), num_threads=_cores(), experimental_op_resolver_type=resolver)
    engine.allocate_tensors()

    def read() -> np.ndarray:
        engine.set_tensor(engine.get_input_details()[0]["index"], x)
        engine.invoke()
        return engine.get_tensor(engine.get_output_details()[0]["index"])

    return Ready(engine.invoke, lambda: None, read, {})


def _cores() -> int:
    return len(os.sched_getaffinity(0))


CONTENDERS = {
    "tilecl": tilecl,
    "torch.compile": compiled_pytorch,
    "ONNX Runtime": onnx_runtime,
    "LiteRT": litert,
}
