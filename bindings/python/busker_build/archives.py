"""Writing the wheel and the source distribution."""
import base64
import hashlib
import io
import re
import sysconfig
import tarfile
import zipfile
from pathlib import Path

from .libraries import BINDING, ROOT

PACKAGE = "busker_bus"
SOURCES = ("pyproject.toml", "CMakeLists.txt", "bindings/python", "cmake", "include", "proto",
           "src")

METADATA = """\
Metadata-Version: 2.2
Name: busker-bus
Version: {version}
Summary: Durable jobs, streams, calls and Spaces, on a Busker broker or in your own process
Requires-Python: >=3.11
Classifier: Operating System :: POSIX :: Linux
Classifier: Framework :: AsyncIO
Classifier: Typing :: Typed
Description-Content-Type: text/markdown

{readme}"""


def _version() -> str:
    header = (ROOT / "include/busker/common.h").read_text(encoding="utf-8")
    version: str = re.findall(r'#define BSK_VERSION "(.*)"', header)[0]
    return version


def _metadata() -> bytes:
    readme = (BINDING / "README.md").read_text(encoding="utf-8")
    return METADATA.format(version=_version(), readme=readme).encode()


def _record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def local_platform() -> str:
    return re.sub(r"[-.]", "_", sysconfig.get_platform())


def write_wheel(out: Path, libraries: Path, platform: str) -> Path:
    """The package uses ctypes and not Python's C API, so one wheel serves every Python 3."""
    stem, tag = f"{PACKAGE}-{_version()}", f"py3-none-{platform}"
    modules = [*(BINDING / PACKAGE).glob("*.py"), BINDING / PACKAGE / "py.typed"]
    files = {f"{PACKAGE}/{file.name}": file.read_bytes() for file in sorted(modules)}
    files |= {f"{PACKAGE}/lib/{file.name}": file.read_bytes()
              for file in sorted(libraries.iterdir())}
    files[f"{stem}.dist-info/METADATA"] = _metadata()
    files[f"{stem}.dist-info/WHEEL"] = ("Wheel-Version: 1.0\nGenerator: busker_build\n"
                                        f"Root-Is-Purelib: false\nTag: {tag}\n").encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = ("".join(map(_record_line, files, files.values())) + f"{record},,\n").encode()

    wheel = out / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return wheel


def write_sdist(out: Path) -> Path:
    stem, metadata = f"{PACKAGE}-{_version()}", _metadata()
    sdist = out / f"{stem}.tar.gz"
    with tarfile.open(sdist, "w:gz") as archive:
        for name in SOURCES:
            archive.add(ROOT / name, f"{stem}/{name}",
                        filter=lambda entry: None if "__pycache__" in entry.name else entry)
        entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
        entry.size = len(metadata)
        archive.addfile(entry, io.BytesIO(metadata))
    return sdist
