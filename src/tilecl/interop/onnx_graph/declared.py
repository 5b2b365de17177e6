"""What a model says of a tensor's type and shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import onnx

from tilecl.interop.onnx_graph.values import Lazy

#: An extent is a number, a symbolic name, or None where the model says nothing.
Extent = int | str | None


@dataclass(frozen=True)
class Declared:
    """`code` is ONNX's element type, and 0 for what is no tensor."""

    name: str
    code: int
    shape: tuple[Extent, ...] | None

    @classmethod
    def of(cls, name: str, kind: onnx.TypeProto) -> Self:
        tensor = kind.tensor_type
        # Some exporters write -1 for an extent that is free.
        shape = tuple(
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
            for d in tensor.shape.dim
        )
        return cls(name, tensor.elem_type, shape if tensor.HasField("shape") else None)

    def fixed(self, dims: Mapping[str, int]) -> Lazy | None:
        """A value of this type, if `dims` settles its whole shape."""
        if self.shape is None or self.code not in onnx.helper.get_all_tensor_dtypes():
            return None
        extents = [dims.get(n) if isinstance(n, str) else n for n in self.shape]
        shape = tuple(n for n in extents if n is not None)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.code)
        return Lazy(shape, dtype) if len(shape) == len(extents) else None
