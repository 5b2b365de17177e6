"""Cache keys for arguments: tensors by layout, and constants by type and bits."""

import dataclasses
import struct
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from tilecl.dsl.errors import ArgumentError
from tilecl.dsl.quant import Quant
from tilecl.runtime.tensors.foreign import is_array
from tilecl.runtime.tensors.operand import Operand
from tilecl.runtime.tensors.tensor import Tensor

_bits = struct.Struct("d").pack
#: An array of at most this many elements, such as a slice's bounds, is keyed by its values.
_SMALL = 32


def key_of(values: Iterable[Any], leaves: list[Any]) -> tuple[Hashable, ...]:
    """A key that is equal only for values that trace alike. Every warm call comes through here.

    Whatever the key does not wholly describe is added to `leaves`: tensors, large or foreign
    arrays, and objects that cannot be hashed.
    """
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is int or kind is str or value is None:
            key.append(value)
        elif kind is Tensor:
            key.append(value._key)
            leaves.append(value)
        elif kind is tuple or kind is list:
            key.append(key_of(value, leaves))
        elif kind is float:
            key.append((kind, _bits(value)))
        elif kind is bool or kind is Quant or kind is type:
            key.append((kind, value))
        else:
            key.append((kind, _contents(value, leaves)))
    return tuple(key)


def _contents(value: Any, leaves: list[Any]) -> Hashable:
    if isinstance(value, Operand):
        return value._layout.key
    numeric = isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf"
    if numeric and value.size <= _SMALL:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple | list):
        return key_of(value, leaves)
    if isinstance(value, dict):
        return key_of(value.items(), leaves)
    if isinstance(value, set | frozenset):
        return frozenset(key_of(value, leaves))
    if isinstance(value, slice):
        return key_of((value.start, value.stop, value.step), leaves)
    if not is_array(value):
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return key_of([getattr(value, f.name) for f in dataclasses.fields(value)], leaves)
        try:
            hash(value)
        except TypeError:
            pass
        else:
            hashable: Hashable = value
            return hashable
    leaves.append(value)
    return object()  # equal to no other key, since the value may change unseen


def plain(value: Any) -> Any:
    """NumPy's scalars count as Python's."""
    return value.item() if isinstance(value, np.generic) else value


def constant(name: str, value: Any) -> Any:
    """An argument that is compiled in. It holds no tensor, whose values no key would show."""
    leaves: list[Any] = []
    key_of([value], leaves)
    if any(isinstance(leaf, Tensor) for leaf in leaves):
        raise ArgumentError(
            f"{name} holds a Tensor, but {type(value).__name__} objects are compiled in. "
            "Pass the tensor by itself, or in a tuple, a named tuple or a dict."
        )
    return plain(value)


def mapped(change: Any, value: Any) -> Any:
    """`value` with `change` made to each thing in its tuples, lists and dicts, in order."""
    if type(value) in (tuple, list):
        return tuple(mapped(change, item) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make") and not is_array(value):
        return value._make(mapped(change, item) for item in value)
    if type(value) is dict:
        return {name: mapped(change, item) for name, item in value.items()}
    return change(value)
