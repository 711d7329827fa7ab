"""Filling, reading and measuring a broker's streams through the command line."""

import contextlib
import json

from processes import wait_until


def lines(first, end, prefix="", width=0):
    """Numbered lines, padded to a width."""
    return "".join(f"{prefix}{n}".ljust(width) + "\n" for n in range(first, end)).encode()


def succeed(broker, *args, **popen):
    """Runs a command that must exit 0, and returns its output."""
    process = broker.run(*args, **popen)
    assert process.status == 0, process
    return process.out


def info(broker, address):
    """What `busker retain` shows."""
    pairs = map(str.split, succeed(broker, "retain", address).decode().splitlines())
    return {name: int(value) if value.isdigit() else value for name, value in pairs}


def wait_for_start(broker, address, offset):
    """Waits for retention to reach the offset, and returns the stream's start."""
    wait_until(lambda: info(broker, address)["start"] >= offset, f"{address} to lose {offset}")
    return info(broker, address)["start"]


def content(broker, address, *options):
    """All that the stream holds, as `sub` prints it."""
    held = info(broker, address)
    return succeed(broker, "sub", address, "--count", held["end"] - held["start"], *options)


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def next_of(broker, address, group):
    """The payload that the group gets next: b"new\\n" if it has acked everything."""
    succeed(broker, "pub", address, "new")
    return succeed(broker, "sub", address, "--group", group, "--count", 1)


def disk_used(broker):
    total = 0
    for file in broker.data.iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def figures(broker, address):
    """What `busker info` shows."""
    return json.loads(succeed(broker, "info", address, "--json"))
