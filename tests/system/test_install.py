"""The installed libraries, and each way for another project to build against them."""
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["BUSKER_BUILD"])
EXAMPLE = "first_actor"
VERSION = re.findall(r'BSK_VERSION "(.*)"', (ROOT / "include/busker/common.h").read_text())[0]
SERIES = VERSION.rpartition(".")[0]
SONAME = "libbusker.so." + VERSION.partition(".")[0]


def run(*command, cwd=None, **environment):
    result = subprocess.run(command, cwd=cwd, env={**os.environ, **environment}, text=True,
                            capture_output=True, timeout=200)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place and then moved, as a package is."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "moved")


@pytest.fixture(scope="module")
def libdir(prefix):
    return next(prefix.rglob("libbusker.a")).parent


@pytest.fixture
def project(tmp_path):
    shutil.copy(ROOT / f"examples/{EXAMPLE}.c", tmp_path / "app.c")
    return tmp_path


def needed_libraries(binary):
    return re.findall(r"NEEDED\s+(\S+)", run("objdump", "-p", binary))


def check_app(app, shared, **environment):
    expected = run(BUILD / "examples" / EXAMPLE)
    assert expected and run(app, **environment) == expected
    assert (SONAME in needed_libraries(app)) == shared


def build_with_cmake(project, preamble, target, *options):
    (project / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(app C)
        {preamble}
        add_executable(app app.c)
        target_link_libraries(app PRIVATE {target})
    """)
    run("cmake", "-G", "Ninja", "-S", project, "-B", project / "build", *options)
    run("cmake", "--build", project / "build")
    return project / "build/app"


@pytest.mark.parametrize("suffix, table", [("a", "--extern-only"), ("so", "--dynamic")])
def test_the_libraries_export_exactly_what_the_headers_declare(prefix, libdir, suffix, table):
    headers = "".join(path.read_text() for path in prefix.glob("include/busker/*.h"))
    declared = set(re.findall(r"^BSK_API\s[^(;]*?(\w+)[(;]", headers, re.MULTILINE))
    symbols = run("nm", "--defined-only", table, *libdir.glob(f"lib*.{suffix}"))
    assert "bsk_spawn" in declared
    assert set(re.findall(r"^[0-9a-f]+ \w (\S+)$", symbols, re.MULTILINE)) == declared


def test_the_core_library_links_no_database_and_no_czmq(libdir):
    needed = needed_libraries(libdir / "libbusker.so")
    assert "libzmq.so.5" in needed
    assert not [name for name in needed if re.match("lib(sqlite|pq|curl|czmq|jansson)", name)]


@pytest.mark.parametrize("name", ["busker", "buskerd", "busker-gateway"])
def test_an_installed_program_runs(prefix, name):
    assert VERSION in run(prefix / "bin" / name, "--version")


def test_an_operator_gets_manuals_completions_a_unit_and_an_example(prefix):
    for name in ["share/man/man1/busker.1", "share/man/man1/buskerd.1",
                 "share/man/man1/busker-gateway.1", "share/bash-completion/completions/busker",
                 "share/zsh/site-functions/_busker", "share/busker/buskerd.ini",
                 "lib/systemd/system/buskerd.service", "lib/sysusers.d/busker.conf"]:
        assert (prefix / name).stat().st_size


@pytest.mark.parametrize("shared", [True, False])
def test_building_with_pkg_config(libdir, project, shared):
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", *([] if shared else ["--static"]),
                            "busker", PKG_CONFIG_PATH=str(libdir / "pkgconfig")))
    if not shared:
        flags[flags.index("-lbusker")] = "-l:libbusker.a"
    run("gcc", "-std=c11", "app.c", "-o", "app", *flags, cwd=project)
    check_app(project / "app", shared, LD_LIBRARY_PATH=str(libdir))


@pytest.mark.parametrize("target", ["Busker::busker", "Busker::busker_static"])
def test_building_with_the_cmake_package(prefix, project, target, no_extras):
    app = build_with_cmake(project, f"find_package(Busker {SERIES} REQUIRED)", target,
                           f"-DCMAKE_PREFIX_PATH={prefix}")
    check_app(app, shared=not target.endswith("_static"))


OPENERS = {
    "postgres": 'bsk_postgres_open("no such thing", NULL, &(bsk_store *){0})',
    "effects": 'bsk_smtp_open("no such thing", "a@b", NULL, &(bsk_storage *){0})',
}


@pytest.fixture(params=OPENERS)
def extension(request, project):
    """The name of an optional library, for which the project's app prints a complaint."""
    (project / "app.c").write_text(f"""
        #include <busker/{request.param}.h>
        #include <stdio.h>
        int main(void) {{
            return {OPENERS[request.param]} != BSK_EINVAL || puts(bsk_detail()) < 0;
        }}
    """)
    return f"busker-{request.param}"


@pytest.mark.parametrize("form", ["", "_static"])
def test_building_on_an_extension_with_the_cmake_package(prefix, project, extension, form):
    app = build_with_cmake(project, "find_package(Busker REQUIRED)", f"Busker::{extension}{form}",
                           f"-DCMAKE_PREFIX_PATH={prefix}")
    assert re.search("URL (is not valid|has a character)", run(app))


@pytest.mark.parametrize("shared", [True, False])
def test_building_on_an_extension_with_pkg_config(libdir, project, extension, shared):
    flags = run("pkg-config", "--cflags", "--libs", *([] if shared else ["--static"]),
                extension, PKG_CONFIG_PATH=str(libdir / "pkgconfig"))
    if not shared:
        flags = re.sub(r"(?<!\S)-l(busker\S*)", r"-l:lib\1.a", flags)
    run("gcc", "-std=c11", "app.c", "-o", "app", *shlex.split(flags), cwd=project)
    complaint = run(project / "app", LD_LIBRARY_PATH=str(libdir))
    assert re.search("URL (is not valid|has a character)", complaint)


@pytest.fixture
def no_extras(tmp_path_factory, monkeypatch):
    """Hides libpq and libcurl from pkg-config."""
    folder = tmp_path_factory.mktemp("pkgconfig")
    for place in run("pkg-config", "--variable", "pc_path", "pkg-config").strip().split(":"):
        for file in Path(place).glob("*.pc"):
            if file.stem not in ("libpq", "libcurl") and not (folder / file.name).exists():
                (folder / file.name).symlink_to(file)
    monkeypatch.setenv("PKG_CONFIG_LIBDIR", str(folder))


def test_fetch_content_builds_the_libraries_and_nothing_else(project, no_extras):
    app = build_with_cmake(project, f"""
        include(FetchContent)
        FetchContent_Declare(busker SOURCE_DIR "{ROOT}")
        FetchContent_MakeAvailable(busker)
    """, "Busker::busker_static")
    check_app(app, shared=False)
    fetched = project / "build/_deps/busker-build"
    assert (fetched / "lib/libbusker.so").exists()
    assert not list(fetched.glob("lib/libbusker-postgres*"))
    assert not list(fetched.glob("lib/libbusker-effects*"))
    assert not [name for name in ("bin", "tests", "examples") if (fetched / name).exists()]
