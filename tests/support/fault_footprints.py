"""The memory and descriptors of a fault run's processes over time, and whether they stay flat."""

import itertools
import os
import statistics
from collections import namedtuple

from processes import own_memory

Sample = namedtuple("Sample", "at pid memory descriptors")
SPARE_BYTES, SPARE_SHARE = 1e6, 0.1  # a heap keeps what the worst backlog so far needed
SPARE_DESCRIPTORS = 4  # connections to the database are opened as they are needed


def sample(at, pid):
    return Sample(at, pid, own_memory(pid), len(os.listdir(f"/proc/{pid}/fd")))


def levels(samples):
    """The median memory and descriptors of the last process, in the second quarter of its life,
    when its caches have filled, and in the last. None unless it saw a good part of the run."""
    life = [each for each in samples if each.pid == samples[-1].pid]
    if len(life) < max(len(samples) / 3, 4):
        return None
    quarter = len(life) // 4
    return [Sample(*map(statistics.median, zip(*part)))
            for part in (life[quarter:2 * quarter], life[-quarter:])]


def growth(footprints):
    """`footprints` has the samples under each name."""
    for name, samples in footprints.items():
        if not (found := levels(samples)):
            continue
        early, late = found
        if late.memory > early.memory * (1 + SPARE_SHARE) + SPARE_BYTES:
            yield (f"{name}'s memory grew from {early.memory / 1e6:.1f}"
                   f" to {late.memory / 1e6:.1f} MB")
        if late.descriptors > early.descriptors + SPARE_DESCRIPTORS:
            yield f"{name}'s descriptors grew from {early.descriptors:g} to {late.descriptors:g}"


def table(footprints):
    def cell(shown, mark=""):
        text = f"{mark}{shown.memory / 1e6:.1f} / {shown.descriptors:g}" if shown else "-"
        return text.rjust(13)

    yield "MB of memory / descriptors; * marks a broker that has been started again"
    yield "        time" + "".join(f"{name:>13}" for name in footprints)
    rows = list(zip(*footprints.values()))
    rows = [rows[index] for index in sorted({(len(rows) - 1) * n // 10 for n in range(11)})]
    for before, now in itertools.pairwise([*rows[:1], *rows]):
        yield f"{now[0].at:11.1f}s" + "".join(
            cell(new, "*" * (new.pid != old.pid)) for old, new in zip(before, now))
    medians = [levels(samples) or [None, None] for samples in footprints.values()]
    for title, row in zip(["2nd quarter", "last quarter"], zip(*medians)):
        yield f"{title:>12}" + "".join(map(cell, row))
