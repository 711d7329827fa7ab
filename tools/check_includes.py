"""usage: check_includes.py FILE...

Checks the #include lines of C files against the layout in CONTRIBUTING.md. Run it from the root.
"""
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The library's folders in src/. Each may include only itself and those before it.
LAYERS = ["base", "actor", "net", "store", "cluster", "bus", "projection", "entity"]

# The public headers that stand for a layer above the actors.
PUBLIC_LAYERS = {
    "busker/net.h": "net",
    "busker/store.h": "store",
    "busker/copy.h": "store",
    "busker/recovery.h": "store",
    "busker/bus.h": "bus",
    "busker/producer.h": "bus",
    "busker/consumer.h": "bus",
    "busker/source.h": "bus",
    "busker/stream.h": "bus",
    "busker/admin.h": "bus",
    "busker/forwarder.h": "bus",
    "busker/cluster.h": "cluster",
    "busker/event.h": "projection",
    "busker/projector.h": "projection",
    "busker/effects.h": "projection",
    "busker/entity.h": "entity",
    "busker/app.h": "entity",
    "busker/space.h": "entity",
    "busker/busker.h": "entity",
}

# Within the library and its headers, the one folder that may use each of these.
CONFINED = {"zmq.h": "src/net", "sqlite3.h": "src/store/sqlite", "czmq.h": "src/program",
            "libpq-fe.h": "src/store/postgres", "curl/curl.h": "src/projection/effects"}

PUBLIC_ONLY = ("include/", "src/program/", "src/cli/", "brokers/", "bindings/", "examples/",
               "tests/bench/", "tests/programs/")

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str | None:
    return next((layer for layer in LAYERS if path.is_relative_to(f"src/{layer}")), None)


def locate(source: Path, name: str) -> Path:
    """Where the header is if it is one of ours: beside its user, or else under src/."""
    beside = source.parent / name
    return Path(os.path.normpath(beside if beside.exists() else Path("src", name)))


def objection(source: Path, name: str) -> str | None:
    header = locate(source, name)
    own, other = layer_of(source), layer_of(header)
    in_library = own is not None or source.is_relative_to("include")
    if in_library and name in CONFINED and not source.is_relative_to(CONFINED[name]):
        return f"belongs in {CONFINED[name]}"
    if str(source).startswith(PUBLIC_ONLY) and (other or name.endswith(".pb-c.h")
                                                and name.startswith("busker/")):
        return "is private to the library"
    if header.is_relative_to("src/program") and in_library:
        return "belongs to the programs"
    if header.is_relative_to("src/cli") and not source.is_relative_to("src/cli"):
        return "belongs to the command line"
    other = other or PUBLIC_LAYERS.get(name)
    if own and other and LAYERS.index(other) > LAYERS.index(own):
        return f"is part of {other}, which comes after {own}"
    return None


def complaints(source: Path) -> Iterator[str]:
    for number, line in enumerate(source.read_text().splitlines(), 1):
        match = INCLUDE.match(line)
        if match and (why := objection(source, match[1])):
            yield f"{source}:{number}: {match[1]} {why}"


def main(files: list[str]) -> int:
    found = [line for file in files for line in complaints(Path(os.path.relpath(file)))]
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
