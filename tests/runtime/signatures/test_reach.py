"""What is watched besides the arguments, and `clear_cache` for the rest."""

import dataclasses
import functools  # noqa: F401, the scripts use these
import math  # noqa: F401
import sys  # noqa: F401
from types import ModuleType, SimpleNamespace  # noqa: F401

import numpy as np
import pytest
import torch

import tilecl as tl
from tests.runtime.kernels import ramp

assert_equal = np.testing.assert_array_equal

SOURCE = """
@tl.kernel
def scale(x):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(len(x)):
        y[i] = x[i] * ({read})
    return y

@tl.op(tensors="x")
def outer(x):
    return scale.bind(x)
"""


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: object = 2.0


def module(**names):
    made = ModuleType("settings")
    vars(made).update(names)
    return made


def norm(eps):
    return torch.nn.LayerNorm(4, eps=eps)


def script(setup, read):
    """The globals of a script that has a kernel, and an op that binds it."""
    names = dict(globals())
    exec(setup + SOURCE.format(read=read), names)
    return names


NET = "net = torch.nn.Module(); net.norm = norm(2.0)"
STACK = "net = torch.nn.Module(); net.layers = torch.nn.Sequential(norm(2.0))"
HELPER = "G = 2.0\ndef helper(): return G"
CLASS = "class A:\n gain = 2.0\n def get(self): return self.gain\nclass B(A): pass\nb = B()"

#: What a script sets up, what its kernel reads, and what then makes that 3 in place of 2.
CHANGES = [
    (NET, "net.norm.eps", "net.norm.eps = 3.0"),
    (NET, "net.norm.eps", "net.norm = norm(3.0)"),
    (NET, "net.norm.weight.shape[0] / 2", "net.norm.weight = torch.nn.Parameter(torch.ones(6))"),
    (STACK, "net.layers[0].eps", "net.layers[0].eps = 3.0"),
    (STACK, "net.layers[0].eps", "net.layers[0] = norm(3.0)"),
    ("net = torch.nn.ModuleDict({'a': norm(2.0)})", "net['a'].eps", "net['a'].eps = 3.0"),
    ("s = Slotted(Slotted())", "s.gain.gain", "s.gain.gain = 3.0"),
    ("s = [Slotted()]", "s[0].gain", "s[0].gain = 3.0"),
    ("s = SimpleNamespace()", "getattr(s, 'gain', 2.0)", "s.gain = 3.0"),
    ("m = module(G=2.0)", "m.G", "m = module(G=3.0)"),
    ("m = module(inner=module(G=2.0))", "m.inner.G", "m.inner.G = 3.0"),
    ("patch.setattr(math, 'G', 2.0, False)", "math.G", "math.G = 3.0"),
    (
        "patch.setitem(sys.modules, 'settings', module(G=2.0))\n"
        "def helper():\n from settings import G\n return G",
        "helper()",
        "sys.modules['settings'].G = 3.0",
    ),
    ("", "abs(-2.0)", "abs = lambda _: 3.0"),
    ("G = np.float16(2048)", "2.0 + float(G + 1 - G)", "G = 2048.0"),
    (HELPER, "helper()", "helper.__code__ = (lambda: 3.0).__code__"),
    (HELPER + "\ndef apply(f=helper): return f()", "apply()", "G = 3.0"),
    (HELPER + "\ndef apply(*, f=helper): return f()", "apply()", "G = 3.0"),
    (HELPER + "\nwrapped = torch.no_grad()(helper)", "wrapped()", "G = 3.0"),
    (HELPER + "\nwrapped = functools.lru_cache(0)(helper)", "wrapped()", "G = 3.0"),
    ("def helper(g=2.0): return g", "helper()", "helper.__defaults__ = (3.0,)"),
    ("def helper(*, g=2.0): return g", "helper()", "helper.__kwdefaults__['g'] = 3.0"),
    ("def helper(s=Slotted()): return s.gain", "helper()", "helper.__defaults__[0].gain = 3.0"),
    (CLASS, "b.get()", "A.gain = 3.0"),
    (CLASS, "b.get()", "B.gain = 3.0"),
    (CLASS, "b.get()", "b.__dict__ = {'gain': 3.0}"),
    (CLASS, "b.get()", "A.get.__code__ = (lambda self: 3.0).__code__"),
    (CLASS, "b.get()", "b.__class__ = type('C', (B,), {'gain': 3.0})"),
    ("G = 2.0\nclass A:\n def __init__(self): self.gain = G", "A().gain", "G = 3.0"),
    ("G = 2.0\nclass A:\n def __getitem__(self, _): return G\na = A()", "a[0]", "G = 3.0"),
    (
        "s = Slotted()\ndef helper():\n own = Slotted()\n own.gain = s.gain\n return own.gain",
        "helper()",
        "s.gain = 3.0",
    ),
    ("G = None\ndef helper():\n global G\n G = G or 2.0\n return G", "helper()", "G = 3.0"),
]


@pytest.mark.parametrize(("setup", "read", "change"), CHANGES)
def test_a_change_is_seen(setup, read, change, monkeypatch):
    monkeypatch.setitem(globals(), "patch", monkeypatch)
    names, x = script(setup, read), tl.tensor(ramp())
    calls = [names["scale"], names["outer"]] * 2
    assert_equal([call(x) for call in calls], [2 * ramp()] * 4)
    exec(change, names)
    assert_equal([call(x) for call in calls], [3 * ramp()] * 4)


@pytest.mark.parametrize("cleared", ["scale", "outer"])
def test_clear_cache_serves_for_what_is_not_watched(cleared):
    names, x = script("G = [2.0]", "G[0]"), tl.tensor(ramp())
    scale, outer = names["scale"], names["outer"]
    prepared = scale.prepare(x)
    scale(x), outer(x)
    names["G"][0] = 3.0
    assert_equal([scale(x), outer(x)], [2 * ramp()] * 2)
    names[cleared].clear_cache()
    assert_equal([scale(x), outer(x), prepared(x)], [3 * ramp(), 3 * ramp(), 2 * ramp()])


def test_a_kernels_own_defaults_and_code_may_be_edited():
    def scale(x, gain=2.0):
        return body(x, gain)

    def edited(x, more, gain=3.0):
        return body(x, gain + more)

    def body(x, gain):
        y = tl.empty(x.shape, x.dtype)
        for i in tl.tile(len(x)):
            y[i] = x[i] * gain
        return y

    kernel, x = tl.kernel(scale), tl.tensor(ramp())
    assert_equal(kernel(x), 2 * ramp())
    scale.__defaults__ = (3.0,)
    assert_equal(kernel(x), 3 * ramp())
    scale.__code__ = edited.__code__
    assert_equal(kernel(x, -1.0), 2 * ramp())


def test_an_op_sees_the_globals_of_the_op_that_it_binds():
    @tl.kernel
    def times(x, by: tl.Scalar):
        y = tl.empty(x.shape, x.dtype)
        for i in tl.tile(len(x)):
            y[i] = x[i] * by
        return y

    inner = tl.op(tensors="x")(lambda x: times.bind(x, gain))
    outer, x = tl.op(tensors="x")(lambda x: inner.bind(x)), tl.tensor(ramp())
    for gain in 2.0, 3.0:
        assert_equal(outer(x), gain * ramp())
