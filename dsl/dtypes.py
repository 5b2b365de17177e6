"""Element types, which the IR names by NumPy's strings."""

import importlib
import sys
from functools import cache
from typing import Any

import numpy as np

#: NumPy knows these through `ml_dtypes`, and their kind is not "f".
ML_FLOATS = ("bfloat16", "float8_e4m3fn")
#: Floats that are only stored.
NARROW_FLOATS = ("float16", *ML_FLOATS)
FLOATS = (*NARROW_FLOATS, "float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
ALL = ("bool", *INTEGERS, *FLOATS)

#: Bytes in one element.
SIZE = {"bfloat16": 2, "float8_e4m3fn": 1}
SIZE |= {name: np.dtype(name).itemsize for name in ALL if name not in ML_FLOATS}

#: The least and the greatest value of each type that is not a float.
RANGE = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTEGERS}
RANGE["bool"] = (0, 1)

#: Python's `-X` option for a process that runs no user's code, and is only sent programs.
CHILD_OPTION = "tilecl_child"


def load_ml_floats() -> Any:
    """Makes NumPy know `ML_FLOATS` by name, and gives `ml_dtypes`."""
    return importlib.import_module("ml_dtypes")


# That takes longer than all other imports together, so a child waits for a program that needs it.
if CHILD_OPTION not in sys._xoptions:
    load_ml_floats()


@cache
def finfo(dtype: str) -> "np.finfo[Any]":
    """The precision and the range of a float."""
    info: np.finfo[Any] = (load_ml_floats() if dtype in ML_FLOATS else np).finfo(dtype)
    return info


def widened(dtype: str) -> str:
    """The type in which arithmetic on stored values of `dtype` is done."""
    if dtype in NARROW_FLOATS:
        return "float32"
    return "int32" if dtype in INTEGERS and SIZE[dtype] < 4 else dtype


def holds(dtype: str, low: int, high: int) -> bool:
    """Whether an integer type can hold every value from `low` to `high`."""
    return RANGE[dtype][0] <= low and high <= RANGE[dtype][1]
