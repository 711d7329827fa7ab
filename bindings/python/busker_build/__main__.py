"""usage: python3 -m busker_build BUILD OUT

Makes a wheel of a finished build in the folder OUT, and prints its path. The wheel also carries
the libraries that Busker's depend on, so it works on a machine that has none of them."""
import sys
import tempfile
from pathlib import Path

from .archives import write_wheel
from .libraries import copy_libraries
from .portable import bundle_dependencies, portable_platform

if len(sys.argv) != 3:
    sys.exit(__doc__)
with tempfile.TemporaryDirectory() as scratch:
    build, libraries = Path(sys.argv[1]), Path(scratch, "lib")
    copy_libraries(build, libraries)
    bundle_dependencies(build, libraries)
    print(write_wheel(Path(sys.argv[2]), libraries, portable_platform(libraries)))
