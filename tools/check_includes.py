"""usage: check_includes.py FILE...

Checks the #include lines of C files against the layout in CONTRIBUTING.md. Run it from the root.
"""
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The library's folders in src/. Each may include only itself and those before it. A file belongs
# to the deepest folder named here, so "bus" is only the files that put a bus together.
LAYERS = ["base", "actor", "net", "rpc", "store", "store/sqlite", "store/postgres", "cluster",
          "bus/protocol", "bus/client", "bus/server", "bus", "bus/source", "app", "space",
          "effects"]

# These are libraries of their own, so of the private headers they may use only base/.
EXTENSIONS = {"store/sqlite", "store/postgres", "effects"}

# The public headers that stand for a layer above the actors.
PUBLIC_HEADERS = {
    "net": "net",
    "store": "store copy recovery",
    "cluster": "cluster",
    "bus/protocol": "bus producer consumer stream admin",
    "bus/source": "source forwarder",
    "app": "event projector entity app",
    "space": "space",
    "effects": "effects service busker",
}
PUBLIC_LAYERS = {f"busker/{name}.h": layer
                 for layer, names in PUBLIC_HEADERS.items() for name in names.split()}

# Within the library and its headers, the one folder that may use each of these.
CONFINED = {"zmq.h": "src/net", "sqlite3.h": "src/store/sqlite", "czmq.h": "src/program",
            "libpq-fe.h": "src/store/postgres", "curl/curl.h": "src/effects"}

PROGRAMS = ("src/program/", "src/service/", "src/cli/", "brokers/")  # public headers, and base/
PUBLIC_ONLY = ("include/", "bindings/", "examples/", "tests/bench/", "tests/programs/")

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str | None:
    within = [layer for layer in LAYERS if path.is_relative_to(f"src/{layer}")]
    return max(within, key=len) if within else None


def locate(source: Path, name: str) -> Path:
    """Where the header is if it is one of ours: beside its user, or else under src/."""
    beside = source.parent / name
    return Path(os.path.normpath(beside if beside.exists() else Path("src", name)))


def objection_in_library(own: str, header: Path, name: str) -> str | None:
    private = layer_of(header)
    other = private or PUBLIC_LAYERS.get(name)
    if not other or other == own:
        return None
    if own == "bus/server" and other == "bus/client":
        return "is the client's: what both sides need belongs in bus/protocol"
    if LAYERS.index(other) > LAYERS.index(own):
        return f"is part of {other}, which comes after {own}"
    if private in EXTENSIONS or own in EXTENSIONS and private not in (None, "base"):
        return "is private to another library"
    if private == "actor" and header != Path("src/actor/internal.h"):
        return "is private to the runtime: use actor/internal.h"
    return None


def objection(source: Path, name: str) -> str | None:
    if source.is_relative_to("tests/fuzz"):  # a target calls its parser, wherever that is
        return None
    header = locate(source, name)
    own, other = layer_of(source), layer_of(header)
    in_library = own is not None or source.is_relative_to("include")
    if in_library and name in CONFINED and not source.is_relative_to(CONFINED[name]):
        return f"belongs in {CONFINED[name]}"
    if name == "busker/v1/api.pb-c.h" and source.is_relative_to("src/service"):
        return None
    private = other or name.startswith("busker/") and name.endswith(".pb-c.h")
    if private and str(source).startswith(PUBLIC_ONLY + (() if other == "base" else PROGRAMS)):
        return "is private to the library"
    if header.is_relative_to("src/program") and in_library:
        return "belongs to the programs"
    if header.is_relative_to("src/cli") and not source.is_relative_to("src/cli"):
        return "belongs to the command line"
    if header.is_relative_to("src/service") and not source.is_relative_to("src/service"):
        return "is private to libbusker-service"
    if source.is_relative_to("src") and not own and not str(source).startswith(PROGRAMS):
        return "is included from a folder that the layout does not list"
    return objection_in_library(own, header, name) if own else None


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
