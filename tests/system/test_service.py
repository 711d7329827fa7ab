"""A program of one's own on bsk_service_main. The tests of buskerd cover the rest of that call."""

import json
import re
import signal
import urllib.request
from pathlib import Path

import pytest
from processes import BUILD, BUSKER

ROOT = Path(__file__).resolve().parents[2]
TALLY = BUILD / "tests/programs/service"
LOCAL = "--listen", "tcp://127.0.0.1:0", "--http", "127.0.0.1:0"

RIGHTS = """\
key = hub
[access viewer]
key = viewer
read_apps = own
read_spaces = plant.*
"""
VIEWER = "--key", "viewer", "--server-key", "hub"


def serve(processes, *options, program=TALLY, **popen):
    """The process, and the start of a `busker` command aimed at it."""
    service = processes.start(program, *LOCAL, *options, **popen)
    return service, (BUSKER, "-s", service.wait_out(r"\w ready on (\S+)\n")[1])


def test_it_hosts_its_applications_and_goes_on_where_it_stopped(processes):
    for version in 1, 2:
        service, busker = serve(processes)
        assert json.loads(processes.run(*busker, "sub", "stream:@own.0", "--json", "--count",
                                        1).out)["key"] == "a"
        console = service.wait_out(r"console on (\S+)\n")[1]
        with urllib.request.urlopen(f"{console}/api/survey", timeout=60) as answer:
            assert json.load(answer)["broker"]["program"] == "tally"
        listing = processes.run(*busker, "projections").out.decode()
        assert set(re.findall(r"(?m)^(\w+) +changes", listing)) == {"listed", "own"}
        assert service.stop() == 0
        assert re.fullmatch(f"open own none 0 1 1000\nversion {version}\ntally ready on .*\n"
                            "console on .*\nclosed\n", service.out.decode())
        assert "warning" not in service.err


def test_its_own_settings_come_from_the_file_and_flags_take_precedence(processes, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/a.ini").write_text("app = x\nnotes = n.txt\nloud = yes\nstep = 7\nwait = 2m\n")
    service, _ = serve(processes, "--config", "etc/a.ini", "--step", 0)
    assert service.out.startswith(b"open x etc/n.txt 1 0 120000\n")
    (tmp_path / "etc/a.ini").write_text("app = y\nnotes = n.txt\nloud = yes\nwait = 2m\n")
    service.send_signal(signal.SIGHUP)
    service.wait_err("reloaded")
    assert re.findall(r"(\S+) has changed, which needs a restart", service.err) == ["app"]


@pytest.mark.parametrize("line, cause", [
    ("wait = soon", "wait: "),
    ("max-space = 1MiB", "unknown setting 'max-space'; tally --help"),
])
def test_check_names_a_mistake_and_opens_nothing(processes, tmp_path, line, cause):
    (tmp_path / "a.ini").write_text(f"app = x\n{line}\n")
    check = processes.run(TALLY, "check", "--config", "a.ini")
    check.assert_fails(2, f"tally: a.ini:2: {cause}")
    assert check.out == b""


def test_the_help_and_the_version_are_its_own(processes):
    text = processes.run(TALLY, "--help").out.decode()
    assert text.startswith("Usage: tally [") and "\n\nCounts for the tests.\n" in text
    assert re.search(r"\n  --wait DURATION +a duration\n", text)
    assert "Spaces" not in text
    text += processes.run(TALLY, "backup", "--help").out.decode()
    assert "  tally backup --data" in text and "buskerd" not in text and "$PROGRAM" not in text
    assert re.fullmatch(rb"tally 4\.5 \(Busker [\d.]+\)\n", processes.run(TALLY, "--version").out)


@pytest.mark.parametrize("flaw, cause", [
    ("unnamed", "a service needs a name"),
    ("taken", "a setting named 'listen' already"),
    ("twice", "a setting named 'step' already"),
    ("malformed", "not 'a=b'"),
    ("two targets", "'loud' needs exactly one of"),
    ("too many", "at most 32 settings"),
])
def test_a_mistake_in_the_declaration_is_named(processes, flaw, cause):
    processes.run(TALLY, *LOCAL, env={"FLAW": flaw}).assert_fails(2, cause)


def test_close_follows_an_open_that_failed_and_nothing_else(processes):
    service = processes.run(TALLY, *LOCAL, "--app", "a.b")
    service.assert_fails(2, "tally: ", "a.b")
    assert service.out == b"open a.b none 0 1 1000\nclosed\n"
    service = processes.run(TALLY, *LOCAL, env={"FLAW": "app twice"})
    service.assert_fails(1, "listed")
    assert service.out == b""


def test_read_only_rights_come_from_the_file_and_are_reloaded(processes, tmp_path):
    for name in "hub", "viewer":
        assert processes.run(BUSKER, "keygen", name).status == 0
    (tmp_path / "a.ini").write_text(RIGHTS)
    service, busker = serve(processes, "--config", "a.ini", env={"SPACES": "1"})
    busker += VIEWER
    watcher = processes.start(*busker, "sub", "topic:@own.changes")
    watcher.wait_err("subscribed")
    assert watcher.stop() == 0
    processes.run(*busker, "sub", "topic:@listed.changes").assert_fails(1, "lacks the right")
    put = "space", "put", "plant.a", "pump", "speed=9"
    processes.run(*busker, "space", "get", "plant.a").assert_fails(1, "there is no Space")
    processes.run(*busker, "space", "get", "office").assert_fails(1, "'read_spaces'")
    processes.run(*busker, *put).assert_fails(1, "viewer lacks the right 'spaces' for plant.a")

    (tmp_path / "a.ini").write_text(RIGHTS.replace("read_spaces", "spaces"))
    service.send_signal(signal.SIGHUP)
    service.wait_err("reloaded keys and rights")
    assert processes.run(*busker, *put).status == 0


def test_the_manual_opens_with_the_first_service(processes):
    source = (ROOT / "examples/first_service.c").read_text()
    manual = (ROOT / "docs/operating/services.md").read_text()
    assert re.search(r"```c\n(.*?)```", manual, re.S)[1] == source
    service, busker = serve(processes, program=BUILD / "examples/first_service")
    assert b"changes" in processes.run(*busker, "projections", "counters").out
    assert service.stop() == 0
