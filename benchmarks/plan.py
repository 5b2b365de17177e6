"""What a run measures: each case with its contenders, and the part of that which was asked for."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from benchmarks import attention, contractions, kernels, sequences
from benchmarks.cases import LAYERS, Case, Input, cases, layer_case
from benchmarks.patterns import budgets_of
from benchmarks.results import Cell

#: tilecl's contenders are named after the database that each dispatches from. These are tuned,
#: with these seeds. That of "default" stays empty.
SEEDS = {"tuned": 0, "own": 0, "seed1": 1, "seed2": 2}
LIBRARIES = ("pytorch", "torch.compile", "jax", "onnxruntime")
#: PyTorch's attention, held to one back end.
BACK_ENDS = ("flash", "cudnn")
PEERS = (*LIBRARIES, *BACK_ENDS)
GPU_PEERS, CPU_PEERS = (*LIBRARIES[:3], *BACK_ENDS), ("pytorch", "onnxruntime")

_SUITE_PEERS = {
    "layers": LIBRARIES,
    "unseen": LIBRARIES,
    "norms": PEERS[:2],
    "scans": PEERS[:1],
    "matmul": PEERS[:1],
    "conv2d": PEERS[:1],
    "kernels": PEERS[:2],
    "products": PEERS[:1],
    "epilogues": PEERS[:2],
    "resnet": PEERS[1:2],
    "held_out": PEERS[:2],
    "attention": BACK_ENDS,
    "attention_float32": PEERS[:1],
    "variants": PEERS[1:2],
    "decoding": PEERS[:1],
    "recurrences": PEERS[1:2],
    "skewed": PEERS[:1],
}

_NARROW = ("float16", "bfloat16", "int8")

_SEEDED = (
    "inception_v3_branch_pool/last/float16",
    "mobilenet_v2_dw3/first/float32",
    "alexnet_lrn/first/float16",
    "batch_norm_sum_square/last/float32",
)


@dataclass(frozen=True)
class Row:
    case: Case
    contenders: tuple[str, ...]
    #: The databases that it is tuned into.
    tuned_in: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.case.suite}/{self.case.name}"

    def without(self, contenders: Container[str]) -> "Row":
        return replace(self, contenders=tuple(c for c in self.contenders if c not in contenders))


def library(contender: str) -> str:
    return contender if contender in PEERS else "tilecl"


def stands(case: Case, contender: str, cell: Cell) -> bool:
    """Whether a cell has a time, and of the config that was meant.

    With its database empty, dispatch falls back on the default without a word.
    """
    meant = "nearest" if (case.suite, contender) == ("nearest", "tuned") else "tuned"
    return "us" in cell and (contender not in SEEDS or cell["origin"] == meant)


def rows(divisor: int) -> list[Row]:
    """Everything that can be measured, with every peer that has a form of it."""
    found = [
        Row(case, ("default", "tuned", *_SUITE_PEERS.get(case.suite, ())), ("tuned",))
        if case.suite != "cliffs"
        else Row(case, ("default",))
        for source in (cases, kernels.cases, contractions.cases, attention.cases, sequences.cases)
        for case in source(divisor)
    ]
    # The tuner would check each sort against the interpreter, which runs one whole.
    found += [Row(case, ("default", "pytorch")) for case in sequences.sorts(divisor)]
    for row in [row for row in found if row.case.suite == "layers"]:
        case = row.case
        single = layer_case("batch1", case.layer, LAYERS[case.layer], 1, case.channels, case.dtype)
        found.append(Row(single, ("default", "pytorch")))
        if case.name in _SEEDED:
            found.append(Row(replace(case, suite="seeds"), ("seed1", "seed2"), ("seed1", "seed2")))
    return [*_ceilings(divisor), *found, *_other_batches(divisor)]


def select(found: Sequence[Row], patterns: Sequence[str], budget: float) -> list[tuple[Row, float]]:
    """The rows whose keys match a `REGEX` or `REGEX=SECONDS`, each with the first match's budget.

    The ceilings on which their floors rest come with them.
    """
    budgets = budgets_of([row.key for row in found], patterns, budget)
    types = {"float32", *(row.case.product_type for row in found if row.key in budgets)}
    return [
        (row, budgets.get(row.key, budget))
        for row in found
        if row.key in budgets or (row.case.suite == "ceilings" and row.case.product_type in types)
    ]


def _ceilings(divisor: int) -> Iterator[Row]:
    """A large copy, and a large product in each type. Their fastest contenders set the floors."""
    size, n = (1 << 28) // divisor, 8192 // math.isqrt(divisor)
    flat, square = Input((size,), np.dtype("float32")), Input((n, n), np.dtype("float32"))
    whole = {"begin": (0,), "end": (size,), "strides": (1,)}
    yield Row(Case("ceilings", "copy", "strided_slice", (flat,), whole), ("default", "pytorch"))
    product = Case("ceilings", "product", "matmul", (square, square), multiply_adds=n**3)
    # cuBLAS takes 8-bit factors only in whole vectors.
    narrow = [contractions.ceiling(dtype, -(-n // 32) * 32) for dtype in _NARROW]
    yield from (Row(case, ("default", "pytorch")) for case in (product, *narrow))


def _other_batches(divisor: int) -> Iterator[Row]:
    """The first layer of each op at batches that "tuned" lacks, so that it serves the nearest's."""
    first = {layer.op: (name, layer) for name, layer in reversed(LAYERS.items())}
    for at, (name, layer) in enumerate(reversed(first.values())):
        for factor in (0.5, 1.5):
            batch = round(max(layer.shape[0] // divisor, 1) * factor) or 1
            channels = ("first", "last")[at % 2]
            case = layer_case("nearest", f"{name}_x{factor}", layer, batch, channels, "float32")
            yield Row(case, ("tuned", "own"), ("own",))
