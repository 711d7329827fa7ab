"""What is installed and packaged, and each way for another project to build against it."""
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["BUSKER_BUILD"])
EXAMPLE = "first_actor"
VERSION = re.findall(r'BSK_VERSION "(.*)"', (ROOT / "include/busker/common.h").read_text())[0]
SERIES = VERSION.rpartition(".")[0]
ABI = VERSION.partition(".")[0]
SONAME = f"libbusker.so.{ABI}"
RUNTIMES = {f"libbusker{part}{ABI}"
            for part in ("", "-sqlite", "-postgres", "-effects", "-service")}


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


def build_with_pkg_config(libdir, project, module, shared):
    flags = run("pkg-config", "--cflags", "--libs", *([] if shared else ["--static"]),
                module, PKG_CONFIG_PATH=str(libdir / "pkgconfig"))
    if not shared:
        flags = re.sub(r"(?<!\S)-l(busker\S*)", r"-l:lib\1.a", flags)
    run("gcc", "-std=c11", "app.c", "-o", "app", *shlex.split(flags), cwd=project)


def build_with_cmake(project, preamble, target, *options):
    (project / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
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
    replaced = {"accept4"}  # see service.h
    assert set(re.findall(r"^[0-9a-f]+ \w (\S+)$", symbols, re.MULTILINE)) == declared | replaced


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
    build_with_pkg_config(libdir, project, extension, shared)
    complaint = run(project / "app", LD_LIBRARY_PATH=str(libdir))
    assert re.search("URL (is not valid|has a character)", complaint)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("tool", ["pkg-config", "cmake"])
def test_a_service_builds_and_serves(prefix, libdir, project, processes, tool, shared):
    shutil.copy(ROOT / "examples/first_service.c", project / "app.c")
    app = project / "app"
    if tool == "cmake":
        app = build_with_cmake(project, "find_package(Busker REQUIRED)",
                               "Busker::busker-service" + ("" if shared else "_static"),
                               f"-DCMAKE_PREFIX_PATH={prefix}")
    else:
        build_with_pkg_config(libdir, project, "busker-service", shared)
    assert (f"libbusker-service.so.{ABI}" in needed_libraries(app)) == shared
    service = processes.start(app, "--listen", "tcp://127.0.0.1:0", "--http", "off",
                              env={"LD_LIBRARY_PATH": str(libdir)})
    url = service.wait_out(r"first_service ready on (\S+)\n")[1]
    assert "changes" in run(prefix / "bin/busker", "-s", url, "projections", "counters")
    assert service.stop() == 0


@pytest.fixture
def no_extras(tmp_path_factory, monkeypatch):
    """Hides from pkg-config all but what libbusker and its embedded store need."""
    folder = tmp_path_factory.mktemp("pkgconfig")
    wanted = {"libzmq", "libprotobuf-c", "libxxhash", "sqlite3"}
    while wanted := wanted - {file.stem for file in folder.iterdir()}:
        for name in wanted:
            (folder / f"{name}.pc").symlink_to(run("pkg-config", "--path", name).splitlines()[0])
        lines = run("pkg-config", "--print-requires", "--print-requires-private", *wanted)
        wanted = {line.split()[0] for line in lines.splitlines()}
    monkeypatch.setenv("PKG_CONFIG_LIBDIR", str(folder))
    monkeypatch.delenv("PKG_CONFIG_PATH", raising=False)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """What ./dev package makes, but of this build."""
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "tools/package", BUILD, folder)
    return folder


@pytest.fixture(scope="module")
def debs(dist):
    return {file.name.partition("_")[0]: file for file in dist.glob("*.deb")}


def dependencies(deb):
    """Without the t64 that some libraries' packages have after Debian 12."""
    return {entry.split()[0].removesuffix("t64")
            for entry in run("dpkg-deb", "--field", deb, "Depends").split(",")}


def unpack(debs, name, root):
    """The package and those of ours that it depends on, as apt would choose them."""
    for other in dependencies(debs[name]) & debs.keys():
        unpack(debs, other, root)
    run("dpkg", "-x", debs[name], root)
    return root


def test_each_package_depends_on_what_it_needs_and_no_more(debs):
    assert debs.keys() == {"busker", "libbusker-dev", *RUNTIMES}
    needs = {name.removesuffix(ABI): dependencies(deb) for name, deb in debs.items()}
    assert "libzmq5" in needs["libbusker"]
    assert not [name for name in needs["libbusker"] if re.search("busker|sqlite|pq|curl", name)]
    for part, library in dict(sqlite="libsqlite3-0", postgres="libpq5", effects="libcurl4").items():
        assert {f"libbusker{ABI}", library} <= needs[f"libbusker-{part}"]
    assert {f"libbusker-sqlite{ABI}", f"libbusker-postgres{ABI}", "libczmq4",
            "libmicrohttpd12"} <= needs["libbusker-service"]
    assert RUNTIMES <= needs["libbusker-dev"]
    assert {"libzmq5", "libsqlite3-0", "libpq5", "libczmq4"} <= needs["busker"]


def test_a_runtime_package_holds_its_library_under_its_soname(debs, tmp_path):
    root = unpack(debs, f"libbusker{ABI}", tmp_path)
    assert sorted(file.name for file in root.rglob("*") if file.is_file()) == [
        SONAME, f"libbusker.so.{VERSION}"]
    assert re.findall(r"SONAME\s+(\S+)", run("objdump", "-p", next(root.rglob(SONAME)))) == [SONAME]


def test_the_programs_package_has_what_its_unit_names(debs, tmp_path):
    root = unpack(debs, "busker", tmp_path)
    unit = next(root.rglob("buskerd.service")).read_text()
    config = re.search(r"^ExecStart=buskerd --config /(\S+)", unit, re.MULTILINE)[1]
    run(root / "usr/bin/buskerd", "check", "--config", root / config)
    assert run("dpkg-deb", "--info", debs["busker"], "conffiles") == f"/{config}\n"
    for name in ["share/man/man1/buskerd.1.gz", "share/bash-completion/completions/busker",
                 "share/zsh/vendor-completions/_busker", "lib/sysusers.d/busker.conf"]:
        assert (root / "usr" / name).stat().st_size


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another group")
@pytest.mark.parametrize("upgrade", [False, True])
def test_only_root_and_the_service_can_read_the_configuration(debs, tmp_path, upgrade):
    root = unpack(debs, "busker", tmp_path / "root")
    config = root / "etc/busker/buskerd.ini"
    assert config.stat().st_mode & 0o777 == 0o640
    if upgrade:
        config.chmod(0o644)
    run("dpkg-deb", "--control", debs["busker"], tmp_path / "control")
    run(tmp_path / "control/postinst", "configure", DPKG_ROOT=str(root))
    group = re.search(r"(?m)^busker:x:(\d+):", (root / "etc/group").read_text())[1]
    found = config.stat()
    assert (found.st_uid, found.st_gid, found.st_mode & 0o777) == (0, int(group), 0o640)


COPY_ONE_MESSAGE = """
    #include <busker/busker.h>
    int main(int argc, char **argv) {
        enum { WAIT_MS = 60000 };
        bsk_runtime *rt;
        bsk_net *net;
        bsk_bus *bus;
        bsk_consumer *in;
        bsk_producer *out;
        bsk_delivery *message;
        return bsk_start(NULL, &rt) || bsk_net_start(rt, NULL, &net) ||
               bsk_bus_connect(net, argv[argc - 1], WAIT_MS, &bus) ||
               bsk_consumer_open(bus, "stream:in", NULL, WAIT_MS, &in) ||
               bsk_producer_open(bus, "stream:out", NULL, WAIT_MS, &out) ||
               bsk_next(in, WAIT_MS, &message) ||
               bsk_publish(out, bsk_payload(message), NULL, WAIT_MS) ||
               bsk_producer_flush(out, WAIT_MS);
    }
"""


def test_the_main_job_runs_from_the_packages(debs, processes, tmp_path, monkeypatch):
    root = unpack(debs, "busker", tmp_path / "root")
    monkeypatch.setattr("processes.BUSKERD", root / "usr/bin/buskerd")
    monkeypatch.setattr("processes.BUSKER", root / "usr/bin/busker")
    broker = processes.broker()
    assert broker.run("pub", "stream:in", "hello").status == 0

    libdir = next(unpack(debs, "libbusker-dev", root).rglob(SONAME)).parent
    flags = run("pkg-config", "--cflags", "--libs", "busker",
                PKG_CONFIG_PATH=str(libdir / "pkgconfig"))
    (tmp_path / "app.c").write_text(COPY_ONE_MESSAGE)
    run("gcc", "-std=c11", "app.c", "-o", "app", *shlex.split(flags), cwd=tmp_path)
    run("./app", broker.url, cwd=tmp_path, LD_LIBRARY_PATH=str(libdir))
    broker.restart()
    assert broker.run("sub", "stream:out", "--count", "1").out == b"hello\n"


@pytest.fixture
def sources(dist, tmp_path):
    """The source archive, unpacked."""
    with tarfile.open(dist / f"busker-{VERSION}.tar.gz") as archive:
        archive.extractall(tmp_path)
    return tmp_path / f"busker-{VERSION}"


def test_the_source_archive_configures(sources):
    assert not (sources / "build").exists() and not (sources / ".git").exists()
    assert os.access(sources / "dev", os.X_OK)
    run("cmake", "--preset", "package", cwd=sources)


def test_fetch_content_builds_the_libraries_and_nothing_else(project, sources, no_extras):
    for step in ["init", "-b", "main"], ["add", "."], ["commit", "-m", "All"]:
        run("git", "-c", "user.name=A", "-c", "user.email=a@example.org", *step, cwd=sources,
            GIT_CONFIG_GLOBAL=os.devnull)
    app = build_with_cmake(project, f"""
        include(FetchContent)
        FetchContent_Declare(busker GIT_REPOSITORY "{sources.as_uri()}" GIT_TAG main)
        FetchContent_MakeAvailable(busker)
    """, "Busker::busker_static", "-DBUSKER_LTO=OFF")
    check_app(app, shared=False)
    fetched = project / "build/_deps/busker-build"
    assert {file.name for file in fetched.glob("lib/*.so")} == {"libbusker.so",
                                                                "libbusker-sqlite.so"}
    assert not [name for name in ("bin", "tests", "examples") if (fetched / name).exists()]
