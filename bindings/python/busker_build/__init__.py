"""The build backend (PEP 517) of busker-bus. It uses only the standard library, so pip has nothing
to download. The wheel that pip builds here is for this machine: it has Busker's own libraries, and
uses the system's copies of their dependencies. __main__.py makes the wheel for other machines."""
import sys
import tempfile
from pathlib import Path

from .archives import local_platform, write_sdist, write_wheel
from .libraries import compile_libraries, copy_libraries


def build_wheel(wheel_directory: str, config_settings: object = None,
                metadata_directory: object = None) -> str:
    if sys.hexversion < 0x030B0000:  # pip itself would say so only after the compiling
        sys.exit("busker-bus needs Python 3.11 or later")
    with tempfile.TemporaryDirectory() as scratch:
        build, libraries = Path(scratch, "build"), Path(scratch, "lib")
        compile_libraries(build)
        copy_libraries(build, libraries)
        return write_wheel(Path(wheel_directory), libraries, local_platform()).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    return write_sdist(Path(sdist_directory)).name
