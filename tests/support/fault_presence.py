"""The rule that every part of a fault run's history shares."""

from collections import Counter


def check_presence(log, fates, sure):
    """What is `sure` is in the log once, what is unknown at most once, and nothing else at all."""
    copies = Counter(log)
    for name, fate in fates.items():
        if fate == sure and not copies[name]:
            yield f"{name} was {sure} but is lost"
    for name, count in copies.items():
        if count and fates.get(name) not in (sure, "unknown"):
            yield f"{name} is stored, but it ended {fates.get(name)}"
        if count > 1:
            yield f"{name} is stored {count} times"
