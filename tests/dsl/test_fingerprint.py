"""What the hash and the family of a program cover, and what they leave out."""

import dataclasses

import pytest

import tilecl as tl
from tests.dsl.language.running import spec
from tilecl.dsl.fingerprint import fingerprint
from tilecl.dsl.language.tracing import trace


def layer(x, radius, zero, scale, power, table):
    y = tl.empty(x.shape, "float32")
    for n, i in tl.tile(x.shape):
        k = tl.span(2 * radius + 1)
        total = tl.sum(x.padded(zero)[n, i + k - radius] - zero, k)
        y[n, i] = (total * scale * tl.constant(table)[i % 2]) ** power
    return y


def renamed(codes, radius, zero, scale, power, table):
    result = tl.empty(codes.shape, "float32")
    for a, b in tl.tile(codes.shape):
        tap = tl.span(2 * radius + 1)
        summed = tl.sum(codes.padded(zero)[a, b + tap - radius] - zero, tap)
        result[a, b] = (summed * scale * tl.constant(table)[b % 2]) ** power
    return result


X = spec(4, 9, dtype="uint8")
USUAL = {"radius": 1, "zero": 128, "scale": 0.3, "power": 1.1, "table": (1.0, 2.0)}


def keys(function=layer, x=X, name="layer", **changes):
    arguments = {function.__code__.co_varnames[0]: x, **USUAL, **changes}
    return fingerprint(trace(function, name, arguments).program, arguments.values())


@pytest.mark.parametrize(
    "changes",
    [
        {"function": renamed},
        {"name": "other"},
        {"zero": 0},
        {"zero": 1},
        {"scale": 1.0},
        {"scale": 1.1},
        {"table": (5.0, 5.0)},
        {"x": dataclasses.replace(X, quant=tl.Quant(0.5), writable=False)},
    ],
)
def test_names_and_data_are_not_in_the_hash(changes):
    assert keys(**changes).hash == keys().hash


@pytest.mark.parametrize(
    "changes",
    [
        {"radius": 2},
        {"power": 1.2},
        {"x": spec(5, 9, dtype="uint8")},
        {"x": spec(4, 9, dtype="int16")},
        {"x": dataclasses.replace(X, strides=(10, 1))},
    ],
)
def test_structure_is_in_the_hash(changes):
    assert keys(**changes).hash != keys().hash


def test_a_literal_in_an_index_is_in_the_hash():
    def shifted(x, y, by):
        for i in tl.tile(3):
            y[i] = x[i + by]

    programs = [trace(shifted, "s", {"x": spec(9), "y": spec(3), "by": n}).program for n in (1, 2)]
    assert fingerprint(programs[0]).hash != fingerprint(programs[1]).hash


def test_a_family_holds_other_extents_other_data_and_an_edited_body():
    def edited(x, radius, zero, scale, power, table):
        y = tl.empty(x.shape, "float32")
        for n, i in tl.tile(x.shape):
            y[n, i] = tl.tanh(x.padded(zero)[n, i - radius])
        return y

    other = keys(x=spec(1, 20, dtype="uint8"), zero=7, scale=2.0)
    assert other.family == keys(edited).family == keys().family
    assert other.extents == (1, 20, 1, 20)


@pytest.mark.parametrize(
    "changes",
    [
        {"name": "other"},
        {"radius": 2},
        {"x": spec(4, 9, dtype="int16")},
        {"x": dataclasses.replace(X, strides=(1, 4))},
    ],
)
def test_another_family(changes):
    assert keys(**changes).family != keys().family
