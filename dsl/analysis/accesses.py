"""How a tile loop moves through memory: each load's and store's address, axis by axis."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine, Atom, Div, Extreme, Mod, Var
from tilecl.dsl.analysis.forms import Forms


@dataclass(frozen=True, eq=False)
class Access:
    """One load or store."""

    buffer: ir.Buffer
    store: bool
    #: Elements moved by a step along each axis that the address is linear in.
    strides: dict[ir.Axis, int]
    #: Roughly the same, without sign, for every axis that it depends on.
    paces: dict[ir.Axis, float]
    #: Axes that decide whether it is in range.
    masked: frozenset[ir.Axis]
    #: Whether its indices come from memory.
    indirect: bool

    @property
    def bytes(self) -> int:
        """The distinct bytes that it touches, roughly."""
        points = math.prod(axis.extent for axis in self.paces)
        return min(points, self.buffer.size) * dtypes.SIZE[self.buffer.dtype]

    def pace(self, axis: ir.Axis) -> float:
        return self.paces.get(axis, 0)

    def continues(self, outer: ir.Axis, inner: ir.Axis) -> bool:
        """Whether a step along `outer` carries on where the end of `inner` leaves off."""
        if outer not in self.paces and inner not in self.paces:
            return True
        linear = outer in self.strides and inner in self.strides
        return linear and self.strides[outer] == self.strides[inner] * inner.extent


def accesses(loop: ir.Loop, forms: Forms) -> tuple[Access, ...]:
    """The loop's stores and loads, largest first."""
    found = [_access(s.buffer, s.indices, True, bool(s.combine), forms) for s in loop.stores]
    for node in loop.nodes:
        if isinstance(node, ir.Load):
            found.append(_access(node.buffer, node.indices, False, node.fill is not None, forms))
    return tuple(sorted(found, key=lambda access: -access.bytes))


def valued_axes(loop: ir.Loop) -> frozenset[ir.Axis]:
    """Axes whose index is used as a number, and not only to find an element."""
    nodes = ir.walk((s.value for s in loop.stores), lambda node: not isinstance(node, ir.Load))
    return frozenset(node for node in nodes if isinstance(node, ir.Axis))


def updated_buffers(loop: ir.Loop) -> frozenset[ir.Buffer]:
    """Buffers that the loop both reads and writes."""
    read = {node.buffer for node in loop.nodes if isinstance(node, ir.Load)}
    return frozenset(store.buffer for store in loop.stores if store.buffer in read)


def sweeps(loop: ir.Loop) -> tuple[tuple[ir.Axis, ...], ...]:
    """Each set of spans that a reduction, a scan or a store runs through."""
    overs = [node.over for node in loop.nodes if isinstance(node, ir.Reduce | ir.Scan)]
    return tuple(dict.fromkeys([*overs, *(store.spans for store in loop.stores if store.spans)]))


def volume(axes: Iterable[ir.Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def _access(
    buffer: ir.Buffer, indices: Sequence[ir.Expr], store: bool, checked: bool, forms: Forms
) -> Access:
    index_forms = [forms.of(index) for index in indices]
    address = affine.total(list(zip(index_forms, buffer.strides, strict=True)))
    strides: dict[ir.Axis, int] = {}
    paces: dict[ir.Axis, float] = {}
    tangled: set[ir.Axis] = set()
    for atom, factor in address.terms.items():
        plain = isinstance(atom, Var) and isinstance(atom.source, ir.Axis)
        for axis, slope in _slopes(atom):
            paces[axis] = max(paces.get(axis, 0), abs(factor) * slope)
            if plain:
                strides[axis] = factor
            else:
                tangled.add(axis)
    masked = [
        axis
        for index, form, extent in zip(indices, index_forms, buffer.shape, strict=True)
        if checked and not form.within(0, extent - 1)
        for axis in index.axes
    ]
    return Access(
        buffer,
        store,
        {axis: stride for axis, stride in strides.items() if axis not in tangled},
        paces,
        frozenset(masked),
        any(isinstance(node, ir.Load) for node in ir.walk(indices)),
    )


def _slopes(atom: Atom) -> Iterator[tuple[ir.Axis, float]]:
    """How fast an atom changes along each axis; 1 where nothing is known."""
    match atom:
        case Var(source=ir.Expr(axes=axes)):
            yield from ((axis, 1.0) for axis in axes)
        case Div(inner, divisor):
            yield from _form_slopes(inner, 1 / divisor)
        case Mod(inner):
            yield from _form_slopes(inner, 1)
        case Extreme(_, left, right):
            yield from _form_slopes(left, 1)
            yield from _form_slopes(right, 1)


def _form_slopes(form: Affine, scale: float) -> Iterator[tuple[ir.Axis, float]]:
    for atom, factor in form.terms.items():
        yield from ((axis, slope * abs(factor) * scale) for axis, slope in _slopes(atom))
