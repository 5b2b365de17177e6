"""Memory that is too large for one fill."""

import numpy as np

import tilecl as tl
from tilecl.runtime.device import find
from tilecl.runtime.drivers import filling


def test_a_large_tensor_takes_one_short_fill(monkeypatch):
    queue, ends = find()._queue, []
    fill = queue.fill
    monkeypatch.setattr(filling, "_PIECE_BYTES", 64)
    monkeypatch.setattr(queue, "fill", lambda *args: ends.append(args[1] + args[2]) or fill(*args))
    np.testing.assert_array_equal(tl.full(1001, 258, "int16"), np.full(1001, 258))
    assert ends == [64]


def test_copies_in_pieces_keep_a_period_that_does_not_divide_them(monkeypatch):
    monkeypatch.setattr(filling, "_PIECE_BYTES", 64)
    queue, found = find()._queue, np.empty(1000, "uint8")
    memory = queue.buffer(1003)
    queue.write(memory, 3, np.arange(7, dtype="uint8"))
    filling.repeat(queue, memory, 3, 7, 1000)
    queue.read(memory, 3, found)
    np.testing.assert_array_equal(found, np.arange(1000) % 7)
