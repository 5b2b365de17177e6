"""Random choices that can be replayed and shrunk. The first option is always the simplest."""

import random


class Choices:
    """Draws from a seed, or replays a record and then takes first options."""

    def __init__(self, seed=None, record=()):
        self._random = None if seed is None else random.Random(seed)
        self._replayed = iter(record)
        self.record = []

    def below(self, count, weights=None):
        if self._random:
            (drawn,) = self._random.choices(range(count), weights)
        else:
            drawn = min(next(self._replayed, 0), count - 1)
        self.record.append(drawn)
        return drawn

    def pick(self, *options):
        return options[self.below(len(options))]

    def weighted(self, weights):
        """A key of `weights`, never one whose weight is 0."""
        options = [option for option, weight in weights.items() if weight]
        return options[self.below(len(options), [weights[option] for option in options])]

    def chance(self, probability):
        return bool(self.below(2, [1 - probability, probability]))

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.below(len(items))) for _ in range(len(items))]


def simpler(record, position):
    """Records that differ from this one at `position`, the boldest first."""
    head, tail = record[:position], record[position + 1 :]
    if any(record[position:]):
        yield head
    for value in sorted({0, record[position] // 2} - {record[position]}):
        yield [*head, value, *tail]
