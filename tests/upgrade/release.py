"""Where the last release is, which build-release has built, and how its own tests are run."""

import sys
from pathlib import Path

from processes import BUILD, Processes

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build/last-release"
OLD_SOURCE = FOLDER / "source"
OLD, NEW = FOLDER / "build", BUILD
SOURCES = {OLD: OLD_SOURCE, NEW: ROOT}


def python_settings(package: Path, library: Path) -> dict[str, str]:
    """The environment for one build's Python package over one build's shared library."""
    return {"PYTHONPATH": str(SOURCES[package] / "bindings/python"),
            "BUSKER_LIBRARY": str(library / "lib/libbusker.so")}


def mixed_build(folder: Path, parts: dict[str, Path]) -> Path:
    """Makes a build folder of links, from each path in it to the build that supplies that."""
    for path, build in parts.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).symlink_to(build / path)
    return folder


def pass_released_tests(processes: Processes, build: Path, path: str, library: Path = OLD,
                        but: tuple[str, ...] = ()) -> None:
    """Runs a file of the release's tests with the programs of `build`, `but` for some."""
    settings = python_settings(OLD, library)
    settings["PYTHONPATH"] += f":{OLD_SOURCE}/tests/support:{OLD}/python"
    tests = processes.start(
        sys.executable, "-B", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider",
        "-k", " and ".join(f"not {name}" for name in but), OLD_SOURCE / "tests" / path,
        env={"BUSKER_BUILD": str(build), **settings})
    assert tests.wait(timeout=900) == 0, tests.out.decode()
