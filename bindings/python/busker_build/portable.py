"""Making the libraries work on other machines, by the rules for manylinux wheels (PEP 600)."""
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .archives import local_platform
from .libraries import OWN_LIBRARIES, output_of

# What every Linux with glibc is taken to have.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so")

# For each GLIBCXX_3.4.N, the glibc 2.M from which distributions have that libstdc++.
GLIBC_FOR_GLIBCXX = {28: 31, 29: 34, 30: 35}


def _dependencies(build: Path) -> dict[str, Path]:
    """By soname, with those that are needed only by other dependencies."""
    listing = output_of("ldd", *(build / "lib" / name for name in OWN_LIBRARIES))
    found = {name: Path(path) for name, path in re.findall(r"(\S+) => (.+?)(?: \(0x|\n)", listing)
             if name not in OWN_LIBRARIES and not SYSTEM.match(Path(name).name)}
    if missing := [name for name, path in found.items() if not path.is_absolute()]:
        sys.exit(f"busker-bus: the wheel needs {', '.join(missing)}, which ldd cannot find")
    return found


def _unique_name(soname: str, file: Path) -> str:
    """A process loads each soname once, and another package may bring its own libzmq."""
    return soname.replace(".so", f"-{hashlib.sha256(file.read_bytes()).hexdigest()[:8]}.so", 1)


def _copy_notices(files: list[Path], folder: Path) -> None:
    """Each dependency's licence goes with it, where dpkg can tell which that is."""
    if not shutil.which("dpkg-query"):
        return
    # dpkg may know a file of /usr/lib as one of /lib, so it is asked for both.
    paths = [str(file.resolve()) for file in files]
    paths += [path.removeprefix("/usr") for path in paths]
    found = subprocess.run(["dpkg-query", "--search", *paths], capture_output=True, text=True)
    for owner in re.findall(r"^([^\s:]+):", found.stdout, re.MULTILINE):
        if (notice := Path("/usr/share/doc", owner, "copyright")).exists():
            shutil.copyfile(notice, folder / f"{owner}.copyright")


def bundle_dependencies(build: Path, folder: Path) -> None:
    """Copies them beside Busker's libraries, and has every library there use the copies."""
    dependencies = _dependencies(build)
    names = {soname: _unique_name(soname, file) for soname, file in dependencies.items()}
    for soname, file in dependencies.items():
        shutil.copyfile(file, folder / names[soname])
        output_of("patchelf", "--set-soname", names[soname], folder / names[soname])
    _copy_notices(list(dependencies.values()), folder)
    renames = [word for pair in names.items() for word in ("--replace-needed", *pair)]
    for name in *OWN_LIBRARIES, *names.values():
        output_of("patchelf", *renames, folder / name)
        # An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH.
        output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", folder / name)


def portable_platform(folder: Path) -> str:
    """The tag for the oldest glibc that has all that the libraries use. pip refuses the wheel on
    an older one. With another C library the tag promises nothing."""
    headers = output_of("objdump", "--private-headers", *folder.glob("*.so*"))
    minors = [int(minor) for minor in re.findall(r" GLIBC_2\.(\d+)", headers)]
    if not minors:
        return local_platform()
    here = int(str(os.confstr("CS_GNU_LIBC_VERSION")).split(".")[1])
    if glibcxx := [int(patch) for patch in re.findall(r" GLIBCXX_3\.4\.(\d+)", headers)]:
        minors.append(min(GLIBC_FOR_GLIBCXX.get(max(glibcxx), here), here))
    if " GLIBC_ABI_" in headers:  # a feature of the loader, with no version in its name
        minors.append(here)
    return local_platform().replace("linux", f"manylinux_2_{max(minors)}", 1)
