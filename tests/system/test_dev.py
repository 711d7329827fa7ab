"""./dev and the scripts in tools/."""
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ["BUSKER_BUILD"]) / "bin"


def run(*command, cwd=None, **environment):
    return subprocess.run(command, cwd=cwd, env={**os.environ, **environment}, text=True,
                          capture_output=True, timeout=120)


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def dev_on_a_mock_system(folder, *arguments, missing="", uid=0, apt_status=0, system="ID=debian"):
    """Runs a copy of ./dev whose PATH has only mocks of whatever would change the machine.
    Returns its result and the commands that it ran."""
    log, mocks = folder / "log", folder / "mocks"
    log.touch()
    mocks.mkdir()
    for name in "dirname", "realpath", "env", "nproc":
        (mocks / name).symlink_to(shutil.which(name))
    for name in "cmake", "ctest", "systemctl", "invoke-rc.d":
        write_script(mocks / name, f'echo "{name} $*" >> {log}')
    write_script(mocks / "apt-get", f'echo "apt-get $*" >> {log}; exit {apt_status}')
    write_script(mocks / "sudo", f'printf "sudo " >> {log}; exec "$@"')
    write_script(mocks / "cat", f'echo "{system}"')  # of /etc/os-release
    write_script(mocks / "id", f"echo {uid}")
    write_script(mocks / "dpkg-query",
                 f'case " {missing} " in *" $4 "*) exit 1;; esac; printf installed')
    result = run(shutil.copy(ROOT / "dev", folder), *arguments, PATH=str(mocks))
    return result, log.read_text().splitlines()


@pytest.mark.parametrize("uid, installer", [(0, "apt-get"), (1000, "sudo apt-get")])
def test_missing_packages_are_named_and_installed_first(tmp_path, uid, installer):
    missing = "cmake python3-zmq erlang-base"
    result, ran = dev_on_a_mock_system(tmp_path, "test", missing=missing, uid=uid)
    assert (result.returncode, result.stderr) == (0, "dev: installing cmake python3-zmq\n")
    assert ran[0].startswith(f"{installer} update")
    assert ran[1].startswith(f"{installer} install") and ran[1].endswith("s cmake python3-zmq")
    assert [line.split()[0] for line in ran[2:]] == ["cmake", "cmake", "ctest"]


@pytest.mark.parametrize("system, command, wanted", [
    ("ID=debian VERSION_CODENAME=trixie", "test", "pkgconf postgresql chromium chromium-driver"),
    ("ID=ubuntu VERSION_CODENAME=noble", "test",
     "pkgconf postgresql chromium-browser chromium-chromedriver"),
    ("ID=ubuntu VERSION_CODENAME=noble", "fuzz", "pkgconf libclang-rt-dev"),
    ("ID=ubuntu VERSION_CODENAME=jammy", "fuzz", "pkg-config"),
])
def test_packages_get_the_names_that_the_system_has_for_them(tmp_path, system, command, wanted):
    missing = ("pkgconf pkg-config postgresql chromium chromium-driver chromium-browser "
               "chromium-chromedriver libclang-rt-dev")
    result, _ = dev_on_a_mock_system(tmp_path, command, missing=missing, system=system,
                                     apt_status=100)
    assert result.stderr.startswith(f"dev: installing {wanted}\n")


def test_nothing_is_installed_when_nothing_is_missing(tmp_path):
    result, ran = dev_on_a_mock_system(tmp_path, "build", uid=1000)
    assert (result.returncode, result.stderr) == (0, "")
    assert {line.split()[0] for line in ran} == {"cmake"}


def test_build_makes_every_program_and_a_second_configure_changes_no_command(tmp_path):
    _, ran = dev_on_a_mock_system(tmp_path, "build")
    targets = ran[-1].partition("--target")[2].split()

    def configure():
        assert run("cmake", "--preset", "release", "-B", tmp_path / "b", cwd=ROOT).returncode == 0
        return run("ninja", "-C", tmp_path / "b", "-t", "commands", *targets, "all").stdout

    first = configure()
    assert " -c " in first and set(configure().splitlines()) == set(first.splitlines())
    built = run("ninja", "-C", tmp_path / "b", "-t", "commands", *targets).stdout
    for program in "busker", "buskerd", "busker-gateway":
        assert f" -o bin/{program} " in built


def test_a_failed_installation_stops_the_command(tmp_path):
    result, ran = dev_on_a_mock_system(tmp_path, "build", missing="gcc", apt_status=100)
    assert result.returncode == 1
    assert result.stderr.endswith("dev: could not install gcc\n")
    assert {line.split()[0] for line in ran} == {"apt-get"}


@pytest.mark.parametrize("arguments, status, cause", [
    (["dance"], 2, "unknown command dance"),
    (["build", "fast"], 2, "too many arguments"),
    (["demo", "absent.txt"], 1, "absent.txt: no such file"),
])
def test_wrong_use_gets_one_line_and_runs_nothing(tmp_path, arguments, status, cause):
    result, ran = dev_on_a_mock_system(tmp_path, *arguments, missing="gcc")
    assert (result.returncode, ran) == (status, [])
    assert cause in result.stderr and result.stderr.count("\n") == 1


def processes_working_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if os.readlink(link).startswith(str(folder)):
                found.append(link.parent.name)
        except OSError:  # it has ended, or is another user's
            pass
    return found


def demo(folder, content, programs=BIN):
    """Runs the demo, and checks that it leaves no process and no file."""
    scratch, file = folder / "scratch", folder / "my text"
    scratch.mkdir()
    file.write_bytes(content)
    result = run(ROOT / "tools/demo", programs, file, TMPDIR=str(scratch))
    assert (processes_working_in(scratch), os.listdir(scratch)) == ([], [])
    return result


@pytest.mark.parametrize("content, lines", [
    (b"".join(b"line %d\n" % n for n in range(20000)), 20000),
    (b"alone\n", 1),
    (b"\n\0\xff\r\nno line end", 3),
], ids=["long", "short", "odd"])
def test_the_demo_copies_a_file(tmp_path, content, lines):
    result = demo(tmp_path, content)
    assert (result.returncode, result.stderr) == (0, "")
    assert f"identical: {lines} lines" in result.stdout and "messages/s" in result.stdout
    before, after = result.stdout.split("kill -9")
    assert "buskerd" in before and "buskerd" in after


def test_the_demo_notices_a_broker_that_forgets(tmp_path):
    (tmp_path / "busker").symlink_to(BIN / "busker")
    write_script(tmp_path / "buskerd", f'exec "{BIN}/buskerd" "$@" --data data-$$')
    result = demo(tmp_path, b"a\nb\n", programs=tmp_path)
    assert result.returncode == 1 and " failed: busker: " in result.stderr


def test_the_demo_notices_a_wrong_copy(tmp_path):
    (tmp_path / "buskerd").symlink_to(BIN / "buskerd")
    write_script(tmp_path / "busker", f'"{BIN}/busker" "$@" | tr a b')
    result = demo(tmp_path, b"banana\n", programs=tmp_path)
    assert result.returncode == 1 and "the copy differs" in result.stderr


def test_the_demo_refuses_an_empty_file(tmp_path):
    result = demo(tmp_path, b"")
    assert (result.returncode, result.stderr) == (1, f"demo: {tmp_path}/my text is empty\n")


@pytest.mark.parametrize("source, header, objection", [
    ("src/actor/a.c", '"base/b.h"', None),
    ("src/net/a.c", "<zmq.h>", None),
    ("src/store/sqlite/a.c", "<sqlite3.h>", None),
    ("src/bus/a.c", '"busker/v1/b.pb-c.h"', None),
    ("src/cli/a.c", '"program/b.h"', None),
    ("examples/shop/a.c", '"shop.pb-c.h"', None),
    ("tests/unit/a.c", '"net/b.h"', None),
    ("src/cli/a.c", '"base/b.h"', None),
    ("src/net/a.c", '"actor/internal.h"', None),
    ("src/actor/remote/a.c", '"actor/core.h"', None),
    ("src/bus/a.c", '"bus/client/b.h"', None),
    ("src/bus/server/stream/a.c", '"bus/protocol/b.h"', None),
    ("src/base/a.h", '"actor/b.h"', "comes after base"),
    ("src/net/a.c", '"actor/core.h"', "use actor/internal.h"),
    ("src/net/a.c", '"actor/sched/internal.h"', "use actor/internal.h"),
    ("src/net/a.c", '"rpc/b.h"', "comes after net"),
    ("src/bus/client/a.c", '"bus/server/b.h"', "comes after bus/client"),
    ("src/bus/server/stream/a.c", '"bus/client/b.h"', "belongs in bus/protocol"),
    ("src/bus/server/a.c", '"app/b.h"', "comes after bus/server"),
    ("src/store/sqlite/a.c", '"actor/internal.h"', "another library"),
    ("src/cluster/a.c", '"store/postgres/b.h"', "another library"),
    ("src/misc/a.c", '"base/b.h"', "does not list"),
    ("src/net/a.c", '"../bus/b.h"', "comes after net"),
    ("src/actor/a.c", "<busker/consumer.h>", "comes after actor"),
    ("src/bus/a.c", "<zmq.h>", "belongs in src/net"),
    ("src/store/a.c", "<sqlite3.h>", "belongs in src/store/sqlite"),
    ("src/bus/a.c", '"program/b.h"', "belongs to the programs"),
    ("brokers/buskerd/a.c", '"cli/b.h"', "belongs to the command line"),
    ("brokers/buskerd/a.c", '"bus/b.h"', "private"),
    ("brokers/buskerd/a.c", '"service/b.h"', "private to libbusker-service"),
    ("src/service/a.c", '"bus/b.h"', "private"),
    ("src/cli/a.c", '"busker/v1/b.pb-c.h"', "private"),
    ("examples/a.c", "<base/b.h>", "private"),
    ("tests/bench/a.c", '"../../src/bus/b.h"', "private"),
    ("include/busker/a.h", '"base/b.h"', "private"),
])
def test_the_include_check(tmp_path, source, header, objection):
    for name, text in ("src/bus/b.h", ""), (source, f"/* a */\n#include {header}\n"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    result = run(sys.executable, ROOT / "tools/check_includes.py", source, cwd=tmp_path)
    if objection:
        assert result.returncode == 1
        assert result.stderr.startswith(f"{source}:2: ") and objection in result.stderr
    else:
        assert (result.returncode, result.stderr) == (0, "")
