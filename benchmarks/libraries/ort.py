"""ONNX Runtime on the CPU, with its outputs bound. ONNX's windows are channels-first only."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks import data
from benchmarks.cases import Case, Input
from benchmarks.timing import Loaded, Task


class Library:
    def __init__(self, gpu: bool, lock) -> None:
        self.version = onnxruntime.__version__

    def prepare(self, task: Task) -> None:
        """A session is quick to make, and an idle one would keep its threads."""

    @contextmanager
    def load(self, task: Task) -> Iterator[Loaded]:
        case = task.case
        pairs = list(zip(data.blocks(case), case.inputs, strict=True))
        x, *weights = (np.resize(block, tensor.shape) for block, tensor in pairs)
        model = _model(case, weights).SerializeToString()
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        shape, dtype = case.output.shape, case.output.dtype
        sets = [(x.copy(), np.full(shape, np.nan, dtype)) for _ in range(task.sets)]
        bindings = [session.io_binding() for _ in sets]
        for binding, (x, y) in zip(bindings, sets, strict=True):
            binding.bind_cpu_input("x", x)
            binding.bind_output("y", "cpu", 0, dtype, shape, y.ctypes.data)

        def lap() -> None:
            for binding in bindings:
                session.run_with_iobinding(binding)

        yield Loaded(lap, lambda: None, lambda positions: sets[-1][1].reshape(-1)[positions])

    def probe(self) -> None:
        """A fault on the CPU ends the process."""


class _GraphDraft:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, op: str, *inputs: str | np.ndarray, **attributes) -> str:
        """The name of a new node's result."""
        names = [name if isinstance(name, str) else self._constant(name) for name in inputs]
        result = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [result], **attributes))
        return result

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name


def _model(case: Case, weights: list[np.ndarray]) -> onnx.ModelProto:
    graph, rank = _GraphDraft(), len(case.inputs[0].shape)
    if case.channels == "last" and "layout" in case.params:
        x = graph.add("Transpose", "x", perm=[0, rank - 1, *range(1, rank - 1)])
        weights = [np.moveaxis(weight, -1, 0) for weight in weights]
        graph.add("Transpose", _formula(graph, case, x, weights), perm=[0, *range(2, rank), 1])
    else:
        _formula(graph, case, "x", weights)
    graph.nodes[-1].output[0] = "y"
    ends = [_declared("x", case.inputs[0])], [_declared("y", case.output)]
    proto = helper.make_graph(graph.nodes, case.op, *ends, graph.constants)
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def _declared(name: str, tensor: Input) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(name, dtype, tensor.shape)


def _formula(graph: _GraphDraft, case: Case, x: str, weights: list[np.ndarray]) -> str:
    params, rank = case.params, len(case.inputs[0].shape)

    def number(value: float) -> np.ndarray:
        return np.array(value, case.dtype)

    def window(size: int, stride: int, padding: int) -> dict[str, list[int]]:
        n = rank - 2
        return {"kernel_shape": [size] * n, "strides": [stride] * n, "pads": [padding] * 2 * n}

    match case.op:
        case "max_pool" | "avg_pool":
            op = "MaxPool" if case.op == "max_pool" else "AveragePool"
            return graph.add(op, x, **window(params["window"], params["stride"], params["padding"]))
        case "depthwise_conv2d":
            sizes = window(weights[0].shape[-1], params["stride"], params["padding"])
            y = graph.add("Conv", x, *weights, group=len(weights[1]), **sizes)
            return graph.add("Clip", y, number(0), number(6)) if params["activation"] else y
        case "local_response_norm" if "region" in params:
            sizes = window(params["size"], 1, params["size"] // 2)
            mean = graph.add("AveragePool", graph.add("Mul", x, x), count_include_pad=1, **sizes)
            base = graph.add("Add", graph.add("Mul", mean, number(params["alpha"])), number(1))
            # The power 0.75 as two roots, as tilecl computes it.
            root = graph.add("Sqrt", base)
            return graph.add("Div", x, graph.add("Mul", root, graph.add("Sqrt", root)))
        case "local_response_norm":
            return graph.add("LRN", x, size=params["size"], alpha=1e-4, beta=0.75, bias=1.0)
        case "mean" | "sum_square" | "max":
            op = "Reduce" + case.op.title().replace("_", "")
            return graph.add(op, x, np.array(params.get("axis", range(rank))), keepdims=0)
        case "strided_slice":
            bounds = params["begin"], params["end"], range(rank), params["strides"]
            return graph.add("Slice", x, *map(np.array, bounds))
    raise NotImplementedError(case.op)
