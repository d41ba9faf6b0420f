"""The epochs of a Mix and a Weighted, listed whole and from the start, in plain Python.

The core finds any one place in a few steps. This walks through all of them, with a queue for each source.
Saved states depend on the order, so this also pins it.
"""

import itertools
import math
from fractions import Fraction

MASK = 2**64 - 1
SHARES, LAPS, FORKS = 4, 5, 6


def scrambled(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def key_of(key, *values):
    for value in values:
        key = scrambled(scrambled(key + 0x9E3779B97F4A7C15 & MASK) + value * 0xD1342543DE82EF95 & MASK)
    return key


def permutation(size, key):
    bits = max(2, (size - 1).bit_length())
    widths = bits // 2, bits - bits // 2
    keys = [key_of(key, turn) for turn in range(16 if bits < 12 else 6)]

    def step(value):
        halves = [value % 2 ** widths[0], value >> widths[0]]
        for turn, each in enumerate(keys):
            side = turn % 2
            x = (halves[1 - side] + each) * 0xBF58476D1CE4E5B9 & MASK
            x = (x ^ x >> 32) * 0x94D049BB133111EB & MASK
            halves[side] = (halves[side] + (x >> 64 - widths[side])) % 2 ** widths[side]
        return halves[1] << widths[0] | halves[0]

    for value in range(size):
        while (value := step(value)) >= size:
            pass
        yield value


def exact(weights):
    """Relative to the largest, in 44 bits."""
    parts = (math.frexp(weight / max(weights)) for weight in weights)
    return [math.floor(part * 2**44 + 0.5) * Fraction(2) ** (power - 44) for part, power in parts]


def spaced(weights, length, seed, epoch):
    """The first of `length` evenly spaced points, and the weights' ends on their line, in spacings."""
    first = Fraction(key_of(seed, 0, SHARES) + int(f"{epoch:064b}"[::-1], 2) & MASK, 2**64)
    ends = [0, *itertools.accumulate(weights)]
    return first, [end * length / ends[-1] for end in ends]


def tree_over(weights):
    branches = [(weight, ~source, source) for source, weight in enumerate(weights) if weight]
    numbers, aside = itertools.count(), None

    def join(left, right):
        return left[0] + right[0], next(numbers), (left[2], right[2])

    while branches:
        first, *branches = sorted(branches)
        if not branches or 2 * first[0] < branches[0][0]:
            aside = join(aside, first) if aside else first
        else:
            branches[0] = join(first, branches[0])
    return aside[2]


def leaves_of(tree):
    return [tree] if isinstance(tree, int) else leaves_of(tree[0]) + leaves_of(tree[1])


def mixed_epochs(sizes, weights, length, seed=None):
    """Each epoch in turn, as a list of (source, sample). Without a seed, unshuffled."""
    shuffle, seed, weights = seed is not None, seed or 0, exact(weights)
    tree = tree_over(weights)
    leaves = leaves_of(tree)

    def draws(source):
        for lap in itertools.count():
            key = key_of(seed, 0, LAPS, source) + lap & MASK
            yield from permutation(sizes[source], key) if shuffle else range(sizes[source])

    def listed(branch, quotas, keys):
        if isinstance(branch, int):
            return [(branch, next(queues[branch])) for _ in range(quotas[branch])]
        owed = next(keys) >> 1 if shuffle else 2**62
        left, right = (listed(side, quotas, keys)[::-1] for side in branch)
        total, merged = len(left) + len(right), []
        ratio = -(-len(left) * 2**63 // max(total, 1))
        for _ in range(total):
            goes_left, owed = divmod(owed + ratio, 2**63)
            merged.append((left if goes_left else right).pop())
        return merged

    queues = {source: draws(source) for source in leaves}
    for epoch in itertools.count():
        first, ends = spaced([weights[source] for source in leaves], length, seed, epoch)
        ends = [math.floor(end + first) for end in ends]
        quotas = {source: end - start for source, start, end in zip(leaves, ends, ends[1:])}
        yield listed(
            tree, quotas, map(key_of, itertools.repeat(key_of(seed, epoch, FORKS)), itertools.count())
        )


def weighted_epoch(weights, length, epoch, seed=None):
    """Its samples, sorted."""
    group = 1 if seed is None else 32 << (len(weights) // length).bit_length()
    seed, weights = seed or 0, exact(weights)

    def line(first, size):
        if size == 1 or first >= len(weights):
            return [first] * (first < len(weights))
        halves = line(first, size // 2), line(first + size // 2, size // 2)
        swapped = scrambled(key_of(seed, 1, SHARES) + first + size // 2 & MASK) >> 63
        return halves[swapped] + halves[1 - swapped]

    order = [sample for first in range(0, len(weights), group) for sample in line(first, group)]
    first, ends = spaced([weights[sample] for sample in order], length, seed, epoch)
    ends = [math.ceil(end - first) for end in ends]
    return sorted(sample for sample, start, end in zip(order, ends, ends[1:]) for _ in range(end - start))
