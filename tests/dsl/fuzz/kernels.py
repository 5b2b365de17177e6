"""Writes random kernels as source text, with a description of their arguments."""

import itertools
import math
from dataclasses import dataclass, replace

from tests.dsl.fuzz import indices, sequences, values, views
from tests.dsl.fuzz.indices import Axis, Index
from tests.dsl.fuzz.values import Value
from tilecl.dsl import dtypes

#: The most points under any expression, which bounds the interpreter's time.
ROOM = 40_000
#: The greatest magnitude of finite float data.
DATA_BOUND = 4
THEMES = {None: 6, "product": 2, "scan": 1.2, "turned": 0.7, "cancelled": 1, "window": 1.2}
THEMES |= {"fold": 1, "take": 0.5}
#: For the themes that need spans: how often a store has some.
SPANNED = {"scan": 0.95, "take": 0.95, "fold": 0.7}


@dataclass
class Tensor:
    """`layout` says how an argument lies in memory, and `content` describes a load from it."""

    name: str
    shape: tuple
    dtype: str
    content: Value
    layout: str = "contiguous"
    #: Whether it must hold the same bits on the device, as after a plain copy.
    copied: bool = False


@dataclass
class Case:
    source: str
    arguments: list
    results: list
    #: The values that float data hold besides finite ones.
    specials: tuple


def generate(choose):
    return _Writer(choose).case()


class _Writer:
    def __init__(self, choose):
        self.choose = choose
        self.specials = choose.pick((), (), ("nan",), ("nan", "inf", "-inf"))
        #: How often an index is odd. The compiler's fast paths need kernels in which none is.
        self.oddity = choose.pick(0.05, 0.3, 1, 1)
        #: A kind of value to favour, since some schedules suit only kernels that are made of it.
        self.theme = choose.weighted(THEMES)
        self.numbers = itertools.count()
        self.arguments, self.results, self.head, self.body = [], [], [], []
        #: What the open loop may load from, and the values that it has named.
        self.readable, self.named = [], []
        #: The stored type of each variable that is a load of unchanged bits.
        self.loads = {}

    def case(self):
        for _ in range(self.choose.weighted({1: 8, 2: 2, 3: 0.5})):
            self.loop()
        parameters = [*(tensor.name for tensor in self.arguments), "a: tl.Scalar", "n: tl.Scalar"]
        returned = "".join(f"{tensor.name}, " for tensor in self.results)
        lines = [*self.head, *self.body, f"return ({returned})" if returned else "return None"]
        source = "\n    ".join([f"def fuzzed({', '.join(parameters)}):", *lines])
        return Case(source, self.arguments, self.results, self.specials)

    def name(self, stem):
        return f"{stem}{next(self.numbers)}"

    def loop(self):
        choose, axes = self.choose, []
        room = choose.pick(60, 600, 4000, 4000) // (10 if self.theme in SPANNED else 1)
        thin = self.theme in (None, *SPANNED)
        for _ in range(choose.weighted({1: 4 * thin, 2: 6, 3: 4, 4: 2, 0: thin})):
            size = indices.extent(choose, room // indices.points(axes))
            axes.insert(0, Axis(self.name("i"), size, False))
        names = "".join(f"{axis.name}, " for axis in axes)
        self.body.append(f"for ({names}) in tl.tile({tuple(axis.extent for axis in axes)}):")
        self.named = []
        stores = {self.store: 12, self.concatenate: 1, self.update: 2, self.scatter: 2}
        stores[self.stepwise] = 20 if self.theme == "fold" else 0.3
        spanned = {None: 0.3, **SPANNED}.get(self.theme, 0.05)
        written = [
            choose.weighted(stores)(axes + (self.spans(axes) if choose.chance(spanned) else []))
            for _ in range(choose.weighted({1: 5, 2: 1}))
        ]
        self.readable += [tensor for tensor in written if math.prod(tensor.shape)]

    def spans(self, scope):
        spans = []
        for _ in range(self.choose.weighted({1: 6, 2: 3, 3: 0.3})):
            size = indices.extent(self.choose, ROOM // indices.points(scope + spans))
            spans.append(self.span(scope, size, self.choose.chance(0.12 * self.oddity)))
        return spans

    def span(self, scope, size, ragged=False):
        span, extent = Axis(self.name("k"), size, True, ragged), size
        if ragged:
            length = self.value("int", [axis for axis in scope if axis.name[0] == "i"], 0, True)
            extent = f"{length}{self.choose.pick('', f' % {size + 2}')}, limit={size}"
        self.body.append(f"    {span.name} = tl.span({extent})")
        return span

    def stored_type(self, kind):
        if kind == "float":
            return self.choose.weighted(
                {"float32": 5, "float16": 2, "bfloat16": 0.6, "float8_e4m3fn": 0.4, "float64": 1}
            )
        return values.integer_type(self.choose) if kind == "int" else "bool"

    def kind(self):
        return self.choose.weighted({"float": 6, "int": 4, "bool": 0.7})

    def top(self, kind, scope, exact=False):
        depths = (0, 1, 1, 2) if self.theme else (0, 1, 2, 2, 3, 3, 4)
        return self.value(kind, scope, self.choose.pick(*depths), exact)

    def output(self, shape, dtype, content, fill=None):
        tensor = Tensor(self.name("y"), tuple(shape), dtype, content)
        made = f"empty({tensor.shape}" if fill is None else f"full({tensor.shape}, {fill}"
        self.head.append(f"{tensor.name} = tl.{made}, '{dtype}')")
        # One that is not returned is a temporary, or dead.
        if not self.results or not self.choose.chance(0.2):
            self.results.append(tensor)
        return tensor

    def argument(self, shape, dtype, written=False):
        layouts = {
            "contiguous": 8 / self.oddity,
            "offset": 2,
            "strided": 1,
            "reversed": 1,
            "transposed": 1,
        }
        layout = self.choose.weighted(layouts | {"rows": 1, "broadcast": 0 if written else 0.5})
        content = Value("", dtypes.widened(dtype), bound=DATA_BOUND, grain=0.25)
        self.arguments.append(
            Tensor(self.name("x"), tuple(shape), dtype, content, layout, not written)
        )
        return self.arguments[-1]

    def viewed(self, shape, *kinds):
        """A tensor's shape, and the text that makes it a view of this one. Mostly it is none."""
        if math.prod(shape) < 5000 and self.choose.chance(0.15 * self.oddity):
            return views.viewed(self.choose, shape, *kinds)
        return shape, ""

    def place(self, scope):
        return indices.shuffle(self.choose, [Index(a.name, a.extent) for a in scope], self.oddity)

    def cut(self, place):
        """Shifts some indices, in place, and gives a shape that they may leave at either end."""
        shape = [max(index.extent - self.choose.pick(0, 1, 2), 1) for index in place]
        for at, index in enumerate(place):
            place[at] = replace(index, text=index.text + self.choose.pick("", " - 1", " + n"))
        return shape

    def stepwise(self, scope):
        """A store in the step of a fold."""
        written = []

        def inside(inner, ending):
            kept = [axis for axis in inner if not (axis.span and self.choose.chance(0.3))]
            written.append(self.store(kept, partial=ending, forwarded=False))

        sequences.fold(self, self.kind(), scope, self.choose.pick(0, 1, 2), ROOM, inside)
        return written[0]

    def store(self, scope, partial=False, forwarded=True):
        choose, place = self.choose, self.place(scope)
        value = self.top(self.kind(), scope)
        dtype = self.stored_type(
            value.kind if value.error or not choose.chance(0.2) else self.kind()
        )
        fill = choose.pick(0, 1, "n") if place and choose.chance(0.07) else None
        if fill is not None:
            place[-1] = Index(f"({place[-1].text}) * 2 + 1", place[-1].extent * 2 + 1)
        elif partial or values.ragged(scope):
            fill = 1
        kinds = views.WHOLE if fill is None else views.WRITABLE
        shape, view = self.viewed([i.extent for i in place], kinds)
        tensor = self.output(shape, dtype, _after_store(value, dtype), fill)
        tensor.copied = self.loads.get(value.text) == dtype
        self.body.append(f"    {tensor.name}{view}[{_joined(place)}] = {value}")
        if forwarded and not view and choose.chance(0.2):
            self.assign(replace(tensor.content, axes=frozenset(scope)), tensor, place)
        return tensor

    def concatenate(self, scope):
        kind, place = self.kind(), self.place(scope) or [Index("0", 1)]
        at, dtype = self.choose.below(len(place)), self.stored_type(kind)
        parts = [self.top(kind, scope) for _ in range(2)]
        shape = [index.extent * (1 + (n == at)) for n, index in enumerate(place)]
        fill = 1 if values.ragged(scope) else None
        tensor = self.output(shape, dtype, _after_store(_either(*parts), dtype), fill)
        form = self.choose.pick("{} + {} * " + str(place[at].extent), "({}) * 2 + {}")
        for n, part in enumerate(parts):
            shifted = [*place[:at], Index(form.format(place[at].text, n), 0), *place[at + 1 :]]
            self.body.append(f"    {tensor.name}[{_joined(shifted)}] = {part}")
        return tensor

    def update(self, scope):
        kind, place = self.kind(), self.place(scope)
        spare = self.choose.pick(0, 0, 1)
        padded = self.choose.chance(0.25)
        shape = self.cut(place) if padded else [i.extent + spare for i in place]
        tensor = self.argument(shape, self.stored_type(kind), True)
        view = replace(tensor, name=tensor.name + ".padded(1)" * padded)
        old = self.assign(replace(tensor.content, axes=frozenset(scope)), view, place)
        value = self.top(kind, scope)
        if kind == "float":
            bound, grain = old.bound + value.bound, min(old.grain, value.grain)
            value = values.floating(f"{old} - {value}", [old, value], bound, grain, value.error)
        else:
            value = replace(old, text=f"{old} ^ {values.same_type(value, old)}")
        self.body.append(f"    {view.name}[{_joined(place)}] = {value}")
        tensor.content = _after_store(value, tensor.dtype)
        return tensor

    def scatter(self, scope):
        choose, kind = self.choose, self.kind()
        shape = [indices.extent(choose, 70) for _ in range(choose.pick(1, 1, 2, 0))]
        keyed = [axis for axis in scope if not choose.chance(0.3)]
        at = [f"{self.value('int', keyed, 1, True)} % {n + 2} - 1, " for n in shape]
        value, dtype = self.top(kind, scope), self.stored_type(kind)
        combine = choose.pick("add", "max", "min")
        if choose.chance(0.25):
            # With no collision, there is one right result.
            place, combine = self.place(scope), "set"
            shape, at = self.cut(place), [f"{index.text}, " for index in place]
        if choose.chance(0.2):
            value = self.leaf(kind, [])
        content = _either(value, Value("", value.dtype, bound=DATA_BOUND, grain=0.25))
        if combine == "add" and kind == "float":
            content = values.summed("", content, indices.points(scope) + 1)
        shape, view = self.viewed(shape, views.WRITABLE) if math.prod(shape) > 1 else (shape, "")
        if choose.chance(0.3):
            tensor = self.argument(shape, dtype, True)
        else:
            tensor = self.output(shape, dtype, content, choose.pick(0, 1))
        tensor.content = _after_store(content, dtype)
        target = f"{tensor.name}{view}, ({''.join(at)})"
        self.body.append(f"    tl.scatter({target}, {value}, '{combine}')")
        return tensor

    def assign(self, value, tensor=None, place=()):
        """Give a variable to `value`, or to a load from `tensor` that it describes."""
        name = self.name("v")
        self.body.append(f"    {name} = {f'{tensor.name}[{_joined(place)}]' if tensor else value}")
        self.named.append(replace(value, text=name))
        return self.named[-1]

    def value(self, kind, scope, depth, exact):
        exact = exact or "inf" in self.specials
        value = self.any_value(kind, scope, depth, exact)
        return self.load(kind, scope, True) if exact and value.error else value

    def any_value(self, kind, scope, depth, exact):
        choose = self.choose
        usable = [v for v in self.named if v.kind == kind and v.axes <= set(scope)]
        spans = [axis for axis in scope if axis.span]
        weights = {
            "load": 1 if depth else 8,
            "again": 3 * bool(usable),
            "leaf": 0.3 if depth else 1.5,
            "operation": 6 * bool(depth),
            "reduce": 4 * bool(depth),
            "product": bool(depth and kind == "float"),
            "window": 0.5 * bool(depth and kind == "float" and scope),
            "turned": 0.8,
            "cancelled": 0.4 * bool(depth and kind == "float"),
            "scan": 2 * bool(depth and spans and kind != "bool"),
            "take": 0.6 * bool(depth and spans),
            "fold": 0.25 * bool(depth),
        }
        form = choose.weighted({k: w * (20 if k == self.theme else 1) for k, w in weights.items()})

        def operand(kind, exact):
            return self.value(kind, scope, depth - 1, exact)

        match form, kind:
            case "load", _:
                return self.load(kind, scope, exact)
            case "turned", _:
                return self.load(kind, choose.shuffled(scope), exact)
            case "product", _:
                return self.product(scope)
            case "window", _:
                return self.window(scope, depth)
            case "cancelled", _:
                return self.cancelled(scope, depth)
            case "again", _:
                return choose.pick(*usable[::-1])
            case "leaf", _:
                return self.leaf(kind, scope)
            case "reduce", _:
                over = spans[choose.below(len(spans)) :] if spans and choose.chance(0.6) else []
                if not over:
                    over = self.spans(scope)
                    scope = scope + over
                return self.assign(values.reduction(choose, operand, kind, exact, over))
            case "take", _:
                return sequences.take(self, operand(kind, exact), scope)
            case "fold", _:
                return sequences.fold(self, kind, scope, depth - 1, ROOM)
            case "scan", _ if choose.chance(0.4):
                over = choose.shuffled(spans)[: choose.pick(1, 1, 2)]
                return sequences.scan(self, operand(kind, True), over)
            case "scan", _:
                over, a = choose.shuffled(spans)[: choose.pick(1, 1, 2)], operand(kind, exact)
                text = f"tl.cumsum({a}, {values.listed(over)})"
                total = values.summed(text, a, indices.points(over))
                total = total if kind == "float" else Value(text, values.total_type(a))
                return self.assign(replace(total, axes=a.axes | set(over)))
            case _, "float":
                return self.assign(values.float_operation(choose, operand, exact))
            case _, "int":
                return self.assign(values.integer_operation(choose, operand))
        return self.assign(values.bool_operation(choose, operand))

    def product(self, scope):
        """A sum of products whose operands each lack an axis, as in a matrix product."""
        over, sides = self.spans(scope), []
        for lacked in (scope[-1:], scope[-2:-1]):
            axes = [axis for axis in scope if axis not in lacked]
            at = len(axes) - self.choose.below(min(len(axes), 1) + 1)
            sides.append(self.load("float", axes[:at] + over + axes[at:], True))
        if self.choose.chance(0.3):
            sides.append(self.load("float", self.choose.shuffled(scope + over)[:1], True))
        bound, grain = (math.prod(getattr(v, name) for v in sides) for name in ("bound", "grain"))
        terms, mask = values.floating("", sides, bound, grain), ""
        if self.choose.chance(0.3):
            other = self.choose.pick("n", *(f"{axis.name} * 3 - 1" for axis in scope))
            mask = f", where={over[0].name} {self.choose.pick('<', '<=', '>')} {other}"
            terms = replace(terms, axes=terms.axes | set(scope))
        text = f"tl.sum({' * '.join(map(str, sides))}, {values.listed(over)}{mask})"
        total = values.summed(text, terms, indices.points(over))
        return self.assign(replace(total, axes=total.axes - set(over)))

    def window(self, scope, depth):
        """A sum of any value, whose neighbouring outputs' terms overlap."""
        choose, inner, over = self.choose, list(scope), []
        tiles = [number for number, axis in enumerate(scope) if not axis.span]
        for number in choose.shuffled(tiles)[: choose.pick(1, 2)]:
            axis, span = scope[number], Axis(self.name("k"), choose.pick(3, 2, 5), True)
            stride, dilation = choose.pick((1, 1), (1, 1), (2, 1), (1, 2), (1, -1), (3, 1))
            reach = abs(dilation) * (span.extent - 1)
            inner[number] = Axis(self.name("w"), stride * max(axis.extent - 1, 0) + reach + 1, True)
            position = f"{stride} * {axis.name} + {dilation} * {span.name}"
            self.body.append(f"    {span.name} = tl.span({span.extent})")
            self.body.append(f"    {inner[number].name} = {position} + {reach * (dilation < 0)}")
            over.append(span)
        if not over or indices.points(inner + over) > ROOM:
            return self.load("float", scope, True)
        # A position is no span, so nothing may reduce over it.
        inner = [axis if axis in scope else replace(axis, span=False) for axis in inner]
        term = self.value("float", inner, depth - 1, True)
        total = values.summed(f"tl.sum({term}, {values.listed(over)})", term, indices.points(over))
        return self.assign(replace(total, axes=frozenset(scope)))

    def cancelled(self, scope, depth):
        """Exactly 0, but only if a large and rounded value is the same at each of its uses."""
        choose = self.choose
        spans = [axis for axis in scope if axis.span]
        over = spans if spans and choose.chance(0.7) else self.spans(scope)
        inner = scope + [span for span in over if span not in scope]
        z = self.assign(values.enlarged(choose, self.value("float", inner, depth - 1, False)))
        if choose.chance(0.3):
            terms = self.spans(inner)
            term = values.enlarged(choose, self.load("float", inner + terms, False))
            text = f"tl.sum({term}, {values.listed(terms)})"
            z = self.assign(replace(term, text=text, axes=term.axes - set(terms)))
        # Nothing else may use it: its error is far above any that the bounds allow for.
        self.named = [value for value in self.named if value.bound < values.LARGE]
        text = choose.pick(
            "tl.maximum({z} - tl.max({z}, {k}), 0)",
            "tl.minimum(-tl.min({z}, {k}) + {z}, 0)",
            "tl.maximum(tl.minimum({z}, 1e30) - {z}, 0)",
            "tl.clip(tl.max({z} - tl.max({z}, {k}), {k}), -1, 1)",
        ).format(z=z, k=values.listed(over))
        text = text if over is spans else f"tl.sum({text}, {values.listed(over)})"
        axes = (z.axes | set(over)) & set(scope)
        bound = max(indices.points(over), 1)
        return self.assign(Value(text, z.dtype, frozenset(axes), bound))

    def leaf(self, kind, scope):
        if kind == "float":
            return Value("a", "float32", bound=DATA_BOUND, grain=0.25)
        whole = self.choose.pick(
            Value("n", "int64"), *(Value(axis.name, "int64", frozenset([axis])) for axis in scope)
        )
        if kind == "int":
            return whole
        test = self.choose.pick("< 2", "% 3 == 1", ">= 5")
        return self.assign(replace(whole, text=f"{whole} {test}", dtype="bool"))

    def load(self, kind, scope, exact):
        choose, place = self.choose, indices.load_indices(self.choose, scope, self.oddity)
        axes = frozenset(scope)
        old = [
            tensor
            for tensor in self.readable
            if tensor.content.kind == kind and not (exact and tensor.content.error)
        ]
        if old and choose.chance(0.4):
            tensor = choose.pick(*old[::-1])
            place = [Index("1", 2)] * len(tensor.shape) + place
            place = place[len(place) - len(tensor.shape) :]
            fits = all(i.extent <= n for i, n in zip(place, tensor.shape, strict=True))
            bounded, shape, view = not fits or choose.chance(0.5), tensor.shape, ""
        else:
            bounded = choose.chance(0.3)
            shape = [max(i.extent - bounded * choose.pick(0, 0, 1, 2), 1) for i in place]
            source, view = self.viewed(shape)
            tensor = self.argument(source, self.stored_type(kind))
            if math.prod(source) < 200 and choose.chance(0.1):
                self.head.append(f"{tensor.name} = tl.constant({_table(self.arguments.pop())})")
            self.readable.append(tensor)
        view = whole = tensor.name + view
        if bounded:
            mode = choose.pick("constant", "constant", "edge", "reflect", "wrap")
            view += f".padded({choose.pick(0, 1)}, '{mode}')"
            place = [Index(i.text + choose.pick("", "", " - 1", " - 3", " + 1"), 0) for i in place]
        if place and choose.chance(0.08):
            at, key = choose.below(len(place)), self.value("int", scope, 0, True)
            size = shape[at]
            keys = f"{key} % {size}", f"tl.clip({key}, 0, {size - 1})", *[key.text] * bounded
            place[at] = Index(choose.pick(*keys), size)
        value = self.assign(replace(tensor.content, text=f"{view}[{_joined(place)}]", axes=axes))
        if bounded and place and choose.chance(0.3):
            self.assign(Value(f"{whole}.inside({_joined(place)})", "bool", axes))
        if tensor.copied:
            self.loads[value.text] = tensor.dtype
        return value


def _joined(place):
    return ", ".join(index.text for index in place) or "()"


def _either(a, b):
    bound, grain, error = max(a.bound, b.bound), min(a.grain, b.grain), max(a.error, b.error)
    return Value("", a.dtype, frozenset(), bound, grain, error)


def _after_store(value, dtype):
    """What a load gives after `value`, or a small fill, has been stored as `dtype`."""
    if value.kind != "float":
        value = Value("", dtype, bound=2.0**64)
    error = value.error
    if error and dtype in dtypes.NARROW_FLOATS:
        info = dtypes.finfo(dtype)
        error += float(info.eps) * value.bound + float(info.smallest_subnormal)
    return Value("", dtypes.widened(dtype), frozenset(), value.bound + 4, value.grain, error)


def _table(tensor):
    size = math.prod(tensor.shape)
    return f"(np.arange({size}) * 5 % 4).reshape({tensor.shape}).astype('{tensor.dtype}')"
