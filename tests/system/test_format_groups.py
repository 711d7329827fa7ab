"""The groups of a store of format 1 keep their places, pauses and redrives, on either engine.
make_groups in tests/support/kept_stores.py says what each had done."""

import signal
import tarfile
from pathlib import Path

import pytest
from processes import BUSKERD, Broker, Processes
from streams import lines, next_of, succeed

ARCHIVE = Path(__file__).parent.parent / "data/format-1/groups.tar.xz"
JOBS = "stream:jobs"


@pytest.fixture(name="broker", params=["sqlite", "postgres"])
def old_broker(request: pytest.FixtureRequest, processes: Processes, tmp_path: Path) -> Broker:
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    if request.param == "sqlite":
        return processes.broker("--data", "store")
    url = request.getfixturevalue("database").url
    copy = processes.run(BUSKERD, "copy-store", "--from", "store", "--to", url)
    assert copy.status == 0, copy
    return processes.broker("--store", url)


def take(broker: Broker, group: str, count: int) -> list[int]:
    return [*map(int, succeed(broker, "sub", JOBS, "--group", group, "--count", count).split())]


def test_only_the_gaps_come_again_also_after_the_group_is_stored_anew(broker: Broker) -> None:
    assert take(broker, "gaps", 3) == [1, 3, 5]
    broker.restart(signal.SIGTERM)
    assert take(broker, "gaps", 97) == [*range(7, 200, 2)]
    assert next_of(broker, JOBS, "gaps") == b"new\n"


def test_a_pause_holds_until_it_is_undone(broker: Broker) -> None:
    for _ in "as it was", "as it is stored anew":
        assert succeed(broker, "sub", JOBS, "--group", "paused", "--idle", "200ms") == b""
        broker.restart(signal.SIGTERM)
    succeed(broker, "resume", JOBS, "--group", "paused")
    assert succeed(broker, "sub", JOBS, "--group", "paused", "--count", 10) == lines(190, 200)


def test_a_redrive_is_finished_and_not_repeated(broker: Broker) -> None:
    assert take(broker, "redriven", 2) == [20, 60]
    broker.restart(signal.SIGTERM)
    succeed(broker, "redrive", JOBS, "--group", "redriven")
    assert take(broker, "redriven", 3) == [100, 140, 180]
    assert succeed(broker, "sub", JOBS, "--group", "redriven", "--idle", "200ms") == b""


def test_dead_letters_wait_for_a_redrive(broker: Broker) -> None:
    assert next_of(broker, JOBS, "dead") == b"new\n"
    succeed(broker, "redrive", JOBS, "--group", "dead")
    assert take(broker, "dead", 10) == [*range(0, 200, 20)]
