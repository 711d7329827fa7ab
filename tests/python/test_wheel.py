"""The wheel, made of this build and installed by pip. ./dev test-pip tries a git URL."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import busker_build
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["BUSKER_BUILD"])
VERSION = re.findall(r'BSK_VERSION "(.*)"', (ROOT / "include/busker/common.h").read_text())[0]
CLEAN = {"PATH": os.environ["PATH"]}

USE = """
import busker_bus, sqlite3, sys
with busker_bus.connect(sys.argv[1]) as remote, busker_bus.embed("data") as local:
    print(busker_bus.__version__, remote.publish("stream:s").offset,
          local.publish("stream:s").offset)
"""


def run(*command, status=0, cwd=None, env=CLEAN):
    result = subprocess.run(command, cwd=cwd, env=env, text=True, capture_output=True, timeout=200)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    wheel = run(sys.executable, "-m", "busker_build", BUILD, folder, env=os.environ).strip()
    assert re.search(rf"/busker_bus-{VERSION}-py3-none-manylinux_2_\d+_\w+\.whl$", wheel)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    run(sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", "install",
        "--no-index", "--no-cache-dir", "--no-compile", wheel)
    return folder / "venv"


def test_it_works_in_a_fresh_environment(venv, broker, tmp_path):
    assert run(venv / "bin/python", "-c", USE, broker.url, cwd=tmp_path) == f"{VERSION} 0 0\n"
    assert next(venv.rglob("busker_bus/py.typed"))


def test_it_needs_only_the_c_and_cpp_runtimes_of_the_system(venv):
    found = re.findall(r"=> (\S+)", run("ldd", next(venv.rglob("libbusker-sqlite.so.0"))))
    inside = [Path(path).name for path in found if path.startswith(str(venv))]
    outside = {Path(path).name.partition(".")[0] for path in found
               if not path.startswith(str(venv))}
    assert outside <= {"libc", "libm", "libpthread", "libresolv", "libstdc++", "libgcc_s"}
    assert "libbusker.so.0" in inside and any(name.startswith("libzmq-") for name in inside)
    assert len(list(venv.rglob("*.copyright"))) == len(inside) - 1  # all but libbusker


def test_busker_library_overrides_the_wheels_own(venv, tmp_path):
    said = run(venv / "bin/python", "-c", "import busker_bus", status=1, cwd=tmp_path,
               env={"BUSKER_LIBRARY": "./absent.so"})
    assert re.search("ImportError: .*absent.so.*BUSKER_LIBRARY", said)


@pytest.mark.parametrize("tools, cause", [([], "cmake is not installed"),
                                          (["cmake"], "see the errors above")])
def test_a_build_from_source_names_what_the_machine_lacks(tmp_path, tools, cause):
    with tarfile.open(tmp_path / busker_build.build_sdist(tmp_path)) as archive:
        archive.extractall(tmp_path)
    for tool in tools:
        (tmp_path / tool).symlink_to(shutil.which(tool))
    said = run(sys.executable, "-c", "import busker_build; busker_build.build_wheel('.')", status=1,
               cwd=tmp_path / f"busker_bus-{VERSION}/bindings/python", env={"PATH": str(tmp_path)})
    assert cause in said and "libzmq3-dev" in said
