"""Random one-node ONNX models, over each operator's opsets, types and attributes.

A maker returns a node's inputs and attributes by their names in ONNX's schema, which decides
which is which at the opset drawn, and drops what that opset lacks.
"""

import math
import random
from dataclasses import dataclass
from functools import cache

import numpy as np

from tests.interop.onnx_models import onnx

OLDEST_OPSET, NEWEST_OPSET = 7, 25
TYPES = {"float": "float32", "double": "float64", "float16": "float16", "bool": "bool"}
TYPES |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
MAKERS = {}


@dataclass(frozen=True)
class Case:
    operator: str
    opset: int
    #: Inputs and attributes, by the schema's names.
    given: dict
    model: onnx.ModelProto
    feeds: dict

    def __str__(self):
        shown = {
            name: f"{v.dtype}{list(v.shape)}" + (f"={v.tolist()}" if v.size < 9 else "")
            if isinstance(v, np.ndarray)
            else [f"{x.dtype}{list(x.shape)}" for x in v[:4]]
            if isinstance(v, tuple)
            else v
            for name, v in self.given.items()
        }
        return f"{self.operator} at opset {self.opset} of {shown}"


@cache
def opsets(operator):
    """Those at which the operator changed, and the oldest that we read."""
    every = onnx.defs.get_all_schemas_with_history()
    changes = {s.since_version for s in every if (s.name, s.domain) == (operator, "")}
    return sorted({max(opset, OLDEST_OPSET) for opset in changes if opset <= NEWEST_OPSET})


class Draw(random.Random):
    """The choices of one case."""

    def __init__(self, operator, seed):
        super().__init__(f"{operator} {seed}")
        self.operator, self.opset = operator, self.choice(opsets(operator))
        self.schema = onnx.defs.get_schema(operator, self.opset)
        self.numpy = np.random.default_rng(self.getrandbits(32))
        self.outputs = 1
        self._types = {}

    def chance(self, probability=0.5):
        return self.random() < probability

    def maybe(self, *choices):
        return self.choice([None, *choices])

    def has(self, name):
        return name in self.schema.attributes or any(i.name == name for i in self.schema.inputs)

    def dtype(self, place=0, of="inputs"):
        """A type that the schema allows there, the same for all places that share one."""
        formal = getattr(self.schema, of)[place]
        allowed = sorted(TYPES[t[7:-1]] for t in formal.types if t[7:-1] in TYPES)
        # ONNX Runtime has few kernels for the other types.
        common = [t for t in allowed if t in ("float16", "float32", "int32", "int64")]
        return self._types.setdefault(formal.type_str, np.dtype(self.choice(allowed + common)))

    def shape(self, least=0, most=4, extent=6):
        shape = [self.randint(1, extent) for _ in range(self.randint(least, most))]
        if shape and self.chance(0.12):
            shape[self.choice([0, self.randrange(len(shape))])] = 0
        return shape

    def batch(self):
        return self.choice([0, 1, 1, 1, 2, 2, 2, 3])

    def broadcast_from(self, shape):
        return [n if self.chance(0.7) else 1 for n in shape[self.randint(0, len(shape)) :]]

    def axis(self, rank):
        return self.randrange(-rank if self.opset >= 11 else 0, rank)

    def axes(self, rank, least=0):
        axes = self.sample(range(rank), self.randint(min(least, rank), rank))
        return [axis - rank * (self.opset >= 11 and self.chance()) for axis in axes]

    def values(self, shape, dtype=None, largest=None, special=False):
        """Floats about as large as `largest`, or integers up to it or else of their whole range."""
        dtype = np.dtype(dtype or self.dtype())
        if dtype.kind == "b":
            return np.asarray(self.numpy.random(shape) < 0.5)
        if dtype.kind == "f":
            x = np.asarray(self.numpy.standard_normal(shape) * (largest or self.choice([1, 1, 30])))
            if special and self.chance(0.3):
                odd = self.numpy.choice([0, -0.0, 0.5, 1, -1, 2.5, np.inf, -np.inf, np.nan], shape)
                x = np.where(self.numpy.random(shape) < 0.3, odd, x)
            return x.astype(dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        largest = int(largest or self.choice([4, high + 1, high + 1]))
        return np.asarray(
            self.numpy.integers(max(low, -largest), min(high, largest), shape, dtype, True)
        )

    def positive(self, shape, dtype=None):
        return np.asarray(self.numpy.uniform(0.25, 4, shape)).astype(dtype or self.dtype())


def draw(operator, seed, unsigned=False):
    d = Draw(operator, seed)
    given = MAKERS[operator](d)
    formals = [formal.name for formal in d.schema.inputs]
    given = {formals[key] if isinstance(key, int) else key: v for key, v in given.items()}
    given = {name: v for name, v in given.items() if v is not None and d.has(name)}
    if unsigned:
        given = with_unsigned_codes(given)
    names, feeds, weights = [], {}, []
    for place, formal in enumerate(formals):
        arrays = given.get(formal, (None,))
        for array in arrays if isinstance(arrays, tuple) else [arrays]:
            names.append("" if array is None else f"x{len(names)}")
            if array is None:
                continue
            if not isinstance(array, np.ndarray):
                array = np.asarray(array, d.dtype(place))
            if d.chance(0.5 if place else 0.95):
                feeds[names[-1]] = array
            else:
                weights.append(onnx.numpy_helper.from_array(array, names[-1]))
    while names and not names[-1]:
        names.pop()
    results = [f"y{i}" for i in range(d.outputs)]
    node = onnx.helper.make_node(operator, names, results)
    for name in sorted(given.keys() - formals):
        kind = d.schema.attributes[name].type.value
        node.attribute.append(onnx.helper.make_attribute(name, given[name], attr_type=kind))
    inputs = [
        onnx.helper.make_tensor_value_info(name, code(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = list(map(onnx.helper.make_empty_tensor_value_info, results))
    graph = onnx.helper.make_graph([node], "case", inputs, outputs, weights)
    imports = [onnx.helper.make_opsetid("", d.opset)]
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=imports)
    return Case(operator, d.opset, given, model, feeds)


def with_unsigned_codes(given):
    """The same integer product, with all int8 codes and zero points 128 higher, as uint8."""
    given = dict(given)
    for name in "abwxy":
        codes, zero_point = name if name in given else name.upper(), f"{name}_zero_point"
        if any(given[n].dtype == "int8" for n in (codes, zero_point) if n in given):
            given.setdefault(zero_point, np.zeros((), "int8"))
            for each in given.keys() & {codes, zero_point}:
                given[each] = np.asarray(given[each].view("uint8") ^ 128)
    return given


def code(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def makes(operators):
    return lambda maker: MAKERS.update(dict.fromkeys(operators.split(), maker))


@makes(
    "Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsNaN LeakyRelu Log Mish "
    "Neg Not Reciprocal Relu Round Selu Sigmoid Sin Size Softplus Sqrt Swish Tanh"
)
def unary(d):
    numbers = {name: d.maybe(0.3, 1 / 6, -1.5, 1.0) for name in ("alpha", "beta", "gamma")}
    return {0: d.values(d.shape(), special=True), "approximate": d.maybe("tanh"), **numbers}


@makes("Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mod Mul Or Sub Xor")
def binary(d):
    shape = d.shape()
    a, b = (d.values(s, special=True) for s in d.sample([shape, d.broadcast_from(shape)], 2))
    if d.operator in ("Div", "Mod") and b.dtype.kind != "f":
        # ONNX Runtime refuses 0, and the processor may trap on the lowest integer over -1.
        b[(b == 0) | (b == -1)] = 3
    return {0: a, 1: b, "fmod": int(a.dtype.kind == "f" or d.chance())}


@makes("Max Mean Min Sum")
def variadic(d):
    shape = d.shape()
    shapes = [d.broadcast_from(shape) if d.opset > 7 else shape for _ in range(40)]
    largest = 1e4 if d.dtype() == "float16" and d.chance() else None
    chosen = [shape, *shapes[: d.choice([0, 1, 1, 2, 2, 4, 40])]]
    return {0: tuple(d.values(s, None, largest, special=len(chosen) < 4) for s in chosen)}


@makes("Pow")
def power(d):
    shape, exact = d.shape(), d.dtype().kind == "i"
    choices = [0, 1, 2, 3] + [-1, -2] * (d.dtype(1).kind != "u")
    choices += [0.5, 0.3, 1.5, -0.5, 2.25] * (d.dtype(1).kind == "f")
    choices = d.sample(choices, d.choice([1, 3]))
    y = np.asarray(d.numpy.choice(choices, d.choice([[], d.broadcast_from(shape)])), d.dtype(1))
    if not exact:
        return {0: d.values(shape, special=True), 1: y}
    # ONNX does not say what becomes of an integer result that is too large, or no real number.
    x = d.values(shape, None, min(np.iinfo(d.dtype()).max, 2**53) ** (1 / max(*choices, 1.01)))
    x[x == 0] = 1
    return {0: np.asarray(abs(x)) if np.any(y % 1) else x, 1: y}


@makes("PRelu")
def prelu(d):
    shape = d.shape()
    return {0: d.values(shape, special=True), 1: d.values(d.broadcast_from(shape))}


@makes("Clip")
def clip(d):
    low, high = (d.values(d.choice([[], [], [1]])) if d.chance(0.7) else None for _ in range(2))
    if d.opset < 11:
        low, high = d.maybe(-0.3, 1.0), d.maybe(0.7, 6.0)
    return {0: d.values(d.shape(), special=True), "min": low, "max": high}


@makes("Where")
def where(d):
    shape = d.shape()
    return {i: d.values(d.broadcast_from(shape), d.dtype(i), special=True) for i in range(3)}


@makes("Cast CastLike")
def cast(d):
    to, x = d.dtype(0, "outputs"), d.values(d.shape(), special=True)
    if x.dtype.kind == "f" and to.kind in "iu":
        # ONNX leaves a float that the integer cannot hold undefined.
        x = np.asarray(np.nan_to_num(x).clip(-100 * (to.kind == "i"), 100))
    return {0: x, "to": code(to), "target_type": d.values([2], to)}


@makes(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def reduce(d):
    shape, largest = d.shape(), None
    if d.dtype().kind in "iu" and d.operator not in ("ReduceMax", "ReduceMin"):
        # The result fits in the type, and in the float64 in which ONNX Runtime computes some.
        room, count = min(np.iinfo(d.dtype()).max, 2**53), max(math.prod(shape), 1)
        largest = {
            "ReduceL2": min(room, 2**40) / count**0.5,
            "ReduceLogSumExp": d.choice([3, min(room, 2**40) - 9]),
            "ReduceMean": min(room, 2**40),
            "ReduceProd": room ** (1 / count),
            "ReduceSumSquare": (room / count) ** 0.5,
        }.get(d.operator, room / count)
    elif d.operator == "ReduceProd":
        largest = 1
    elif d.dtype() == "float16":
        largest = d.maybe(3000)
    x = d.values(shape, None, largest)
    if d.operator == "ReduceLogSum":
        x = np.asarray(np.maximum(abs(x), 1))
    flags = {"keepdims": d.maybe(0, 1), "noop_with_empty_axes": d.maybe(0, 1)}
    return {0: x, "axes": d.maybe(d.axes(len(shape)), d.axes(len(shape))), **flags}


@makes("ArgMax ArgMin CumSum LogSoftmax Softmax")
def along_an_axis(d):
    shape = d.shape(1)
    flags = {n: d.maybe(0, 1) for n in ("keepdims", "select_last_index", "exclusive", "reverse")}
    axis = d.axis(len(shape)) if d.operator == "CumSum" or d.chance(0.8) else None
    return {0: d.values(shape), "axis": axis, **flags}


def window(d, rank):
    """The attributes of a window, and the spatial extents of an input."""
    size = [d.randint(1, 4) for _ in range(rank)]
    attributes = {
        "strides": d.maybe(d.choices([1, 1, 2, 2, 3, 5], k=rank)),
        "dilations": d.maybe(d.choices([1, 2, 3], k=rank)),
    }
    auto_pad = d.choice([None, None, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if auto_pad in (None, "", "NOTSET"):
        attributes["pads"] = d.maybe(*[[d.randrange(n) for n in size * 2]] * 3)
    extents = [d.randint(2, 24 // rank) for _ in size]
    return {"kernel_shape": size, "auto_pad": auto_pad, **attributes}, extents


@makes("AveragePool LpPool MaxPool GlobalAveragePool GlobalLpPool GlobalMaxPool")
def pool(d):
    attributes, extents = window(d, d.randint(1, 3))
    d.outputs = d.randint(1, len(d.schema.outputs))
    flags = {name: d.maybe(0, 1) for name in ("ceil_mode", "count_include_pad", "storage_order")}
    x = d.values([d.batch(), d.randint(1, 3), *extents], None, d.maybe(3000))
    return {0: x, "p": d.maybe(1, 2, 3), **attributes, **flags}


def convolution(d, width):
    """The shapes of an input and a weight, and the attributes."""
    attributes, extents = window(d, d.choice([1, 2, 2, 2, 3]))
    group, channels = d.choice([1, 1, 2, 3]), d.choice([1, 2, 5])
    w = [group * d.randint(1, width), channels, *attributes["kernel_shape"]]
    if d.chance():
        del attributes["kernel_shape"]
    return [d.batch(), group * channels, *extents], w, {"group": group, **attributes}


@makes("Conv")
def conv(d):
    x, w, attributes = convolution(d, 3)
    return {0: d.values(x), 1: d.values(w), 2: d.maybe(d.values(w[:1])), **attributes}


def product(d, extent):
    """The shapes of two factors."""
    batch, (m, k, n) = d.shape(0, 2, 3), d.shape(3, 3, extent)
    a, b = [*d.broadcast_from(batch), m, k], [*d.broadcast_from(batch), k, n]
    return [k] if d.chance(0.1) else a, [k] if d.chance(0.1) else b


@makes("MatMul")
def matmul(d):
    return dict(enumerate(map(d.values, product(d, 9))))


@makes("Gemm")
def gemm(d):
    (m, k, n), flips = d.shape(3, 3, 20), {"transA": d.maybe(0, 1), "transB": d.maybe(0, 1)}
    a, b = ([k, m] if flips["transA"] else [m, k]), ([n, k] if flips["transB"] else [k, n])
    c = d.values(d.broadcast_from([m, n])) if d.opset < 11 or d.chance(0.7) else None
    numbers = {"alpha": d.maybe(1 / 64, 0.3, 2.0), "beta": d.maybe(0.0, -0.7, 3.0)}
    return {0: d.values(a, None, 100), 1: d.values(b, None, d.maybe(100)), 2: c, **flips, **numbers}


@makes("BatchNormalization")
def batch_norm(d):
    x = [d.batch(), *d.shape(1, 3)]
    spatial = d.maybe(0, 1) if d.has("spatial") else 1
    training = d.maybe(0, 1) if d.has("training_mode") else None
    shape, d.outputs = x[1:] if spatial == 0 else x[1:2], 3 if training else 1
    vectors = {i: d.values(shape, d.dtype(i)) for i in (1, 2, 3)} | {
        4: d.positive(shape, d.dtype(4))
    }
    modes = {"spatial": spatial, "training_mode": training, "momentum": d.maybe(0.7)}
    return {0: d.values(x), **vectors, "epsilon": d.maybe(0.01), **modes}


@makes("GroupNormalization InstanceNormalization")
def group_norm(d):
    groups = d.randint(1, 3)
    x = [d.batch(), groups * d.randint(1, 3), *(n * 3 for n in d.shape(1, 2))]
    count = groups if (d.operator, d.opset) == ("GroupNormalization", 18) else x[1]
    vectors = {1: d.values([count]), 2: d.values([count])}
    return {0: d.values(x), **vectors, "num_groups": groups, "epsilon": d.maybe(0.01)}


@makes("LayerNormalization RMSNormalization")
def layer_norm(d):
    shape = [*d.shape(0, 3), d.randint(5, 20)]
    axis, d.outputs = d.axis(len(shape)), d.randint(1, len(d.schema.outputs))
    weights = [d.choice([shape[axis:], d.broadcast_from(shape)]) for _ in range(2)]
    given = {1: d.values(weights[0], d.dtype(1)), "B": d.maybe(d.values(weights[1]))}
    return {0: d.values(shape), **given, "axis": axis, "epsilon": d.maybe(0.01)}


@makes("LRN")
def lrn(d):
    numbers = {"alpha": d.maybe(0.1), "beta": d.maybe(0.5, 0.6), "bias": d.maybe(2.0)}
    return {0: d.values(d.shape(4, 4)), "size": d.choice([1, 3, 5, 9]), **numbers}


@makes("Concat")
def concat(d):
    shape = d.shape(1)
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.randint(1, 5)):
        shape[axis] = d.randint(0, 4)
        parts.append(d.values(shape))
    return {0: tuple(parts), "axis": axis}


@makes("Split")
def split(d):
    shape, d.outputs = d.shape(1), d.randint(1, 4)
    axis, parts = d.axis(len(shape)), d.maybe([d.randint(0, 3) for _ in range(d.outputs)])
    shape[axis] = sum(parts) if parts else d.outputs * shape[axis] + d.choice([0, 0, 1])
    count = None if parts else d.outputs
    return {0: d.values(shape), "axis": axis, "split": parts, "num_outputs": count}


@makes("Slice")
def slice_of(d):
    shape = d.shape(1)
    axes = d.maybe(d.axes(len(shape), 1))
    bounds = [*range(-8, 9), -(2**31), 2**31 - 1]
    if d.opset < 10 or d.dtype(1) == "int64":
        bounds += [-(2**63), 2**63 - 1]
    starts, ends, steps = (
        d.choices(of, k=len(axes or shape)) for of in (bounds, bounds, [1, 2, -1, -3])
    )
    return {
        0: d.values(shape),
        "starts": starts,
        "ends": ends,
        "axes": axes,
        "steps": d.maybe(steps),
    }


@makes("Pad")
def pad(d):
    shape = d.shape(1)
    axes = d.maybe(d.axes(len(shape), 1)) if d.has("axes") else None
    mode = d.maybe("constant", "edge", "reflect", *["wrap"] * (d.opset >= 19))
    pads = d.choices([-1, 0, 0, 1, 2, 5], k=2 * len(axes or shape))
    fills = {
        "value": d.maybe(1.5),
        "constant_value": d.maybe(d.values(d.choice([[], [1]]), special=True)),
    }
    return {0: d.values(shape), "pads": pads, "axes": axes, "mode": mode, **fills}


@makes("Gather")
def gather(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    indices = d.numpy.integers(-shape[axis], max(shape[axis], 1), d.shape(0, 2), d.dtype(1))
    return {0: d.values(shape), 1: np.asarray(indices), "axis": axis}


@makes("Expand")
def expand(d):
    shape = d.shape()
    target = d.randint(1, 3) if d.chance(0.1) else d.broadcast_from(shape)
    return {0: d.values(d.broadcast_from(shape)), 1: target}


@makes("Tile")
def tile(d):
    shape = d.shape()
    return {0: d.values(shape), 1: d.choices([0, 1, 1, 1, 2, 2, 3], k=len(shape))}


@makes("Dropout Flatten Shape Transpose")
def views(d):
    shape, d.outputs = d.shape(), d.randint(1, len(d.schema.outputs))
    ends = {"start": d.maybe(-9, -1, 1), "end": d.maybe(-1, 2, 9)}
    moves = {
        "perm": d.maybe(d.sample(range(len(shape)), len(shape))),
        "axis": d.axis(len(shape) + 1),
    }
    return {0: d.values(shape), "ratio": d.maybe(0.25), **ends, **moves}


@makes("Reshape")
def reshape(d):
    shape = d.shape()
    target = d.sample([*shape, 1], len(shape) + 1) if d.chance() else list(shape)
    for special in 0, -1:
        if target and d.chance(0.4):
            target[d.randrange(len(target))] = special
    return {0: d.values(shape), 1: target, "allowzero": d.maybe(0, 1)}


@makes("Squeeze Unsqueeze")
def squeeze(d):
    shape = d.shape()
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1 if d.operator == "Squeeze" else None
    shape = [n for n in shape if n is not None]
    return {0: d.values(shape), "axes": d.maybe(axes, axes) if d.operator == "Squeeze" else axes}


@makes("Constant")
def constant(d):
    tensor = onnx.numpy_helper.from_array(d.values(d.shape(), d.dtype(0, "outputs")))
    forms = {"value": tensor, "value_int": -3, "value_ints": [1, 2**40], "value_floats": [0.1]}
    return dict([d.choice([form for form in forms.items() if d.has(form[0])])])


@makes("ConstantOfShape")
def constant_of_shape(d):
    value = onnx.numpy_helper.from_array(d.values([1], d.dtype(0, "outputs")))
    return {0: d.shape(), "value": d.maybe(value, value)}


@makes("Range")
def arange(d):
    unit = d.choice([0.1, 0.3, 1]) if d.dtype().kind == "f" else 1
    numbers = d.randint(-20, 20), d.randint(-20, 20), d.choice([-3, -1, 1, 2])
    return {i: np.full(d.choice([[], [], [1]]), n * unit, d.dtype()) for i, n in enumerate(numbers)}


@makes("Resize Upsample")
def resize(d):
    mode = d.maybe("nearest", "linear", "linear", *["cubic"] * (d.opset >= 11))
    shape = [
        d.batch(),
        d.randint(1, 2),
        *(d.randint(1, 12) for _ in range(d.choice([2, 2, 2, 1, 3]))),
    ]
    scales = [
        1.0,
        1.0,
        *d.choices([0.3, 0.5, 0.6, 0.75, 1.0, 1.05, 1.5, 2.0, 2.7, 3.0], k=len(shape) - 2),
    ]
    if d.operator == "Upsample":
        scales = [max(scale, 1.0) for scale in scales]
    sizes = [*shape[:2], *(d.randint(1, 14) for _ in shape[2:])]
    x = d.values(shape, None, d.maybe(100))
    if d.opset < 11:
        return {0: x, "scales": scales, "mode": mode}
    axes = d.maybe(d.sample(range(2, len(shape)), len(shape) - 2)) if d.has("axes") else None
    kept = axes or range(len(shape))
    ends = [
        (d.choice([0, 0.13, -0.21]), d.choice([1, 0.83, 1.17])) if a > 1 else (0, 1) for a in kept
    ]
    transformations = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transformations += ["tf_crop_and_resize", *["tf_half_pixel_for_nn"] * (d.opset < 13)]
    given = {
        0: x,
        "roi": np.float32(ends).T.ravel(),
        "axes": axes,
        "mode": mode,
        "coordinate_transformation_mode": d.maybe(
            *transformations, *["half_pixel_symmetric"] * (d.opset > 18)
        ),
        "nearest_mode": d.maybe("round_prefer_ceil", "floor", "ceil", ""),
        "cubic_coeff_a": d.maybe(-0.5),
        "exclude_outside": d.maybe(1) if mode == "cubic" else None,
        "extrapolation_value": d.maybe(7.0),
        "antialias": d.maybe(0, 1) if mode in ("linear", "cubic") else None,
    }
    if d.chance():
        return given | {"scales": [scales[axis] for axis in kept]}
    policy = d.maybe("not_larger", "not_smaller") if axes else None
    given |= {"sizes": [sizes[axis] for axis in kept], "keep_aspect_ratio_policy": policy}
    return given | {"scales": [] if d.opset < 13 else None}


@makes("DequantizeLinear QuantizeLinear")
def quantize(d):
    shape = [*d.shape(0, 2, 3), 40, 50]
    axis = d.axis(len(shape)) if d.has("axis") and d.chance() else None
    block = d.maybe(2, 16) if d.has("block_size") and axis is not None else None
    each = d.choice([[], [1]]) if axis is None else [shape[axis]]
    if block:
        each = list(shape)
        each[axis] = -(-shape[axis] // block)
    scale = np.asarray(d.positive(each, d.dtype(1)) / d.choice([3, 100]))
    zero_point = d.maybe(*[d.values(each, d.dtype(2), 100)] * 2)
    x = d.values(shape)
    if d.operator == "QuantizeLinear" and x.dtype.kind == "f" and axis is None and d.chance():
        # Ties, and their neighbours.
        x = ((d.values(shape, "int8") + 0.5) * scale).astype(x.dtype)
    if d.dtype(2) == "int32":
        zero_point = None
    to = d.maybe(code(d.dtype(2))) if d.operator == "QuantizeLinear" else None
    return {0: x, 1: scale, 2: zero_point, "axis": axis, "block_size": block, "output_dtype": to}


@makes("ConvInteger MatMulInteger QLinearConv QLinearMatMul")
def integer_product(d):
    if "Conv" in d.operator:
        a, b, attributes = convolution(d, 12)
        channels, depth = b[:1], math.prod(b[1:])
    else:
        (a, b), attributes = product(d, 70), {}
        channels, depth = b[1:][-1:], max(a[-1], 1)
    each = d.choice([[], channels])
    if "Integer" in d.operator:
        zero_points = {2: d.maybe(d.values([])), 3: d.maybe(d.values(each, d.dtype(1)))}
        return {0: d.values(a), 1: d.values(b, d.dtype(1)), **zero_points, **attributes}
    # Round scales make ties, and this one for the result keeps most codes from saturating.
    rounded = np.ceil if d.chance() else np.asarray
    sa, sb, sy = (np.asarray(rounded(d.positive(s, d.dtype(1))) / 10) for s in ([], each, []))
    sy = np.asarray(sy * (40 * math.isqrt(depth)))
    zb = np.full(each, d.values([], d.dtype(3), 128))
    given = [
        d.values(a, None, 256),
        sa,
        d.values([], None, 128),
        d.values(b, d.dtype(3), 256),
        sb,
        zb,
    ]
    given += [sy, d.values([], d.dtype(7), 100)]
    return {**dict(enumerate(given)), "B": d.maybe(d.values(channels, "int32", 9999)), **attributes}
