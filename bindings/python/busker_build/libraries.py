"""Compiling the C libraries that the package loads."""
from __future__ import annotations  # an older Python gets as far as being told that it is too old

import os
import shutil
import subprocess
import sys
from pathlib import Path

BINDING = Path(__file__).resolve().parents[1]
ROOT = BINDING.parents[1]
OWN_LIBRARIES = ("libbusker.so.0", "libbusker-sqlite.so.0")

HOW_TO_BUILD = """
busker-bus could not compile its C library: {cause}.
Install its wheel, which needs no compiler, or else what the build needs. On Debian or Ubuntu:
    apt-get install gcc libc6-dev make cmake pkgconf protobuf-compiler protobuf-c-compiler \\
        libprotobuf-c-dev libzmq3-dev libxxhash-dev libunistring-dev libsqlite3-dev"""


def output_of(*command: str | Path) -> str:
    if not shutil.which(command[0]):
        sys.exit(f"busker-bus: making the wheel needs {command[0]}, which is not installed")
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True,
                          env={**os.environ, "LC_ALL": "C"}).stdout


def compile_libraries(build: Path) -> None:
    if not (ROOT / "include/busker").is_dir():
        sys.exit("busker-bus is built with the C sources around it: give pip the whole repository")
    if not shutil.which("cmake"):
        sys.exit(HOW_TO_BUILD.format(cause="cmake is not installed"))
    generator = ["-G", "Ninja"] if shutil.which("ninja") else []
    configure = ["-S", str(ROOT), "-B", str(build), *generator, "-DCMAKE_BUILD_TYPE=Release",
                 "-DBUSKER_PROGRAMS=OFF", "-DBUSKER_TESTS=OFF", "-DCMAKE_SKIP_RPATH=ON"]
    make = ["--build", str(build), "--parallel", str(len(os.sched_getaffinity(0))),
            "--target", "libbusker-sqlite_shared"]
    for arguments in configure, make:
        if subprocess.run(["cmake", *arguments]).returncode:
            sys.exit(HOW_TO_BUILD.format(cause="see the errors above"))


def copy_libraries(build: Path, folder: Path) -> None:
    """Makes the folder, with Busker's own libraries in it, less their debug information."""
    folder.mkdir()
    for name in OWN_LIBRARIES:
        output_of("strip", "--strip-debug", "-o", folder / name, build / "lib" / name)
