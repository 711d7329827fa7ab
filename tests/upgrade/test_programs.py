"""Programs that were written for the release run with today's libraries, and pass its tests."""

import re
import subprocess

import pytest
from kept_stores import bank_shown, make_bank
from release import FOLDER, NEW, OLD, OLD_SOURCE, ROOT, SOURCES, mixed_build, pass_released_tests

LIBRARIES = "libbusker", "libbusker-sqlite", "libbusker-postgres", "libbusker-effects"


def output_of(*command) -> str:
    done = subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module", params=["recompiled", "binaries"])
def built(request):
    """The release's examples, compiled for today's libraries or for its own."""
    folder, made_for = FOLDER / request.param, NEW if request.param == "recompiled" else OLD
    output_of("cmake", "-S", ROOT / "tests/upgrade", "-B", folder, "-G", "Ninja",
              f"-DRELEASE={OLD_SOURCE}", f"-DHEADERS={SOURCES[made_for]}/include",
              f"-DLINKED={made_for}/lib", f"-DLOADED={NEW}/lib")
    output_of("cmake", "--build", folder)
    loaded = re.findall(r"libbusker\S* => (\S+)/", output_of("ldd", folder / "examples/device"))
    assert set(loaded) == {str(NEW / "lib")}
    return folder


@pytest.fixture
def build(built, tmp_path):
    return mixed_build(tmp_path / "build", {"examples": built, "tests": built, "bin": NEW})


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_keeps_its_soname_and_every_symbol(library):
    def names(build):
        file = build / "lib" / f"{library}.so"
        soname, = re.findall(r"SONAME.*", output_of("objdump", "-p", file))
        return {soname, *output_of("nm", "-Dj", "--defined-only", file).split()}

    assert names(OLD) - names(NEW) == set()


@pytest.mark.parametrize("path", [
    "system/test_examples.py", "system/test_follow_log.py", "system/test_view_examples.py",
    "system/test_spaces.py::test_the_manual_opens_with_a_program_that_runs", "fault/test_nodes.py",
    "fault/test_forward.py::test_the_device_example_stores_while_the_hub_is_away",
])
def test_its_examples_pass_its_tests(processes, build, path):
    pass_released_tests(processes, build, path, but=("worker_pool",))


def test_its_worker_pool_survives_its_workers(processes, build):
    """Its own test counts the failures on standard error, where today's library logs them too."""
    pool = processes.run(build / "examples/worker_pool")
    assert (pool.status, pool.out) == (0, b"78498 primes, after 15 failures\n")


def test_its_application_does_what_it_did(new_store, build):
    def history(build):
        bank = new_store().bank(build)
        make_bank(bank)
        return bank_shown(bank)

    assert history(build) == history(OLD)
