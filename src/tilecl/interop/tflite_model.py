"""The layers of a TFLite file, with their real quantization."""

from pathlib import Path

import tilecl as tl
from tilecl.interop.layers import Model, Skipped
from tilecl.interop.tflite_graph import flatbuffer, operators


def read(path: Path) -> Model:
    """The distinct layers of the model at `path`."""
    try:
        nodes = flatbuffer.parse(path.read_bytes())
    except OSError as error:
        raise tl.ArgumentError(f"{path}: {error.strerror}") from error
    except tl.ArgumentError as error:
        raise tl.ArgumentError(f"{path}: {error}") from error
    workloads, skipped = [], []
    for node in nodes:
        try:
            call = operators.lower(node)
            workloads.append(call.op.workload(*call.args, **call.options))
        except tl.ArgumentError as error:
            # A node has no name of its own, and goes by that of its output.
            name = node.outputs[0].name if node.outputs else ""
            skipped.append(Skipped(name, node.operator, str(error)))
    return Model.of(workloads, skipped)
