"""Affine forms as values and as conditions, and integer values as forms."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine, Atom, Div, Extreme, Mod, Var
from tilecl.dsl.lowering.arithmetic import Arithmetic
from tilecl.dsl.lowering.builder import Builder
from tilecl.dsl.lowering.code import Value


class Indices:
    """The source of each variable in these forms is a `Value`."""

    def __init__(self, build: Builder, math: Arithmetic) -> None:
        self._build, self._math = build, math
        self._variables: dict[Value, Affine] = {}
        self._indices: dict[Affine, Value] = {}
        self._conditions: dict[Affine, Value] = {}
        self._lanes: dict[Atom, int] = {}
        self._noted: list[Affine] | None = None

    @contextmanager
    def interior_conditions(self) -> Iterator[list[Affine]]:
        """Collects forms whose being at least 0 would remove a mask or a clamp that is written."""
        self._noted = []
        yield self._noted
        self._noted = None

    def _note(self, form: Affine) -> None:
        """Notes a form or its complement: whichever is at least 0 over more of its range."""
        if self._noted is not None:
            self._noted.append(form if form.high >= -form.low else -form - 1)

    def form(self, value: Value) -> Affine:
        if value not in self._variables:
            self._variables[value] = Affine.of(Var(value.low, value.high, value))
        return self._variables[value]

    def named(self, hint: str, form: Affine) -> Affine:
        """The same number, from one variable that the code shows under a name."""
        if not form.terms:
            return form
        value = self.index((form - form.constant) // form.step)
        value.hint = value.hint or hint
        return self.form(value) * form.step + form.constant

    def narrowed(self, hint: str, form: Affine, low: int, high: int) -> Affine:
        """The same number, in a block where it is known to lie from `low` to `high`."""
        if form.within(low, high):
            return form
        bounds = max(low, form.low), min(high, form.high)
        return self.form(self._build.pinned(hint, self.index(form), bounds))

    def lane(self, width: int) -> Affine:
        """The number of each lane of a vector."""
        return self.form(self._math.vector([self._math.integer(lane) for lane in range(width)]))

    def index(self, form: Affine) -> Value:
        if form not in self._indices:
            if form.terms and form.constant:
                value = self._plus(
                    self.index(form.symbolic), self._math.integer(abs(form.constant)), form.constant
                )
            else:
                value = self._math.integer(form.constant)
                terms = [(self._atom(atom), factor) for atom, factor in form.terms.items()]
                # What changes least often comes first, so that loops need not add it again.
                terms.sort(key=lambda term: (term[0].width, term[0].scope.depth, term[0].serial))
                for atom, factor in terms:
                    scaled = self._math.apply("mul", "int64", atom, self._math.integer(abs(factor)))
                    value = self._plus(value, scaled, factor)
            self._indices[form] = value
        return self._indices[form]

    def _plus(self, left: Value, right: Value, sign: int) -> Value:
        return self._math.apply("add" if sign > 0 else "sub", "int64", left, right)

    def _atom(self, atom: Atom) -> Value:
        match atom:
            case Div(inner, divisor) | Mod(inner, divisor):
                op = "floordiv" if isinstance(atom, Div) else "mod"
                return self._math.apply(op, "int64", self.index(inner), self._math.integer(divisor))
            case Extreme(op, left, right):
                self._note(left - right)
                return self._math.apply(op, "int64", self.index(left), self.index(right))
        assert isinstance(atom.source, Value)
        return atom.source

    def nonnegative(self, form: Affine) -> Value:
        """Whether a form is at least 0. Forms that always agree on that give the same value."""
        if form.low >= 0 or form.high < 0:
            return self._build.const("bool", form.low >= 0)
        if form not in self._conditions:
            self._note(form)
            reduced = form // form.step
            bound = self._math.integer(reduced.constant)
            if all(factor < 0 for factor in reduced.terms.values()):
                condition = self._math.apply("le", "bool", self.index(-reduced.symbolic), bound)
            else:
                least = self._math.integer(-reduced.constant)
                condition = self._math.apply("le", "bool", least, self.index(reduced.symbolic))
            self._conditions[form] = condition
        return self._conditions[form]

    def below(self, form: Affine, extent: int) -> Value:
        return self.nonnegative(-form + (extent - 1))

    def inside(self, form: Affine, extent: int) -> Value:
        if form.within(0, extent - 1):
            return self._build.true
        return self._math.all([self.nonnegative(form), self.below(form, extent)])

    def lanes_of(self, atom: Atom) -> int:
        if atom not in self._lanes:
            self._lanes[atom] = max(_source(each).width for each in affine.variables(atom))
        return self._lanes[atom]

    def width_of(self, form: Affine) -> int:
        return max(map(self.lanes_of, form.terms), default=1)

    def settled(self, form: Affine, depth: int) -> Affine:
        """The least that a form can be, in terms of the scalars known at a block's depth."""
        known = {
            atom: factor
            for atom, factor in form.terms.items()
            if all(
                _source(v).scope.depth <= depth and _source(v).width == 1
                for v in affine.variables(atom)
            )
        }
        return Affine(0, known) + (form - Affine(0, known)).low


def _source(variable: Var) -> Value:
    assert isinstance(variable.source, Value)
    return variable.source
