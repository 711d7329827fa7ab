"""Jobs run once: a short run of them under faults, a slow line, and the checker's own flaws."""
import os
import random

import pytest
from job_history import JobHistory
from job_run import job_run
from postgres import Database
from processes import Broker, Processes, wait_until
from relay import DOWN, Faults, Relay
from streams import succeed

SEED = int(os.environ.get("BUSKER_SEED", random.randrange(2**32)))


def test_jobs_run_once_on_sqlite(processes: Processes) -> None:
    assert job_run(processes, None, SEED, seconds=0) == []


def test_jobs_run_once_through_hand_overs(database: Database, processes: Processes) -> None:
    assert job_run(processes, database, SEED, seconds=0) == []


def test_a_large_message_on_a_slow_line_runs_once(broker: Broker, processes: Processes) -> None:
    """It is on its way for longer than its deadline and the grace, while another worker idles."""
    size, channels = 1 << 20, [["queue:q"], ["stream:s", "--group", "g"]]
    runs = processes.folder / "runs"
    runs.touch()
    job = "--deadline", "1s", "--", "sh", "-c", "wc -c >> runs"
    with Relay(broker.url) as line:
        line.faults[DOWN] = Faults(delay=0.04, chunk=16 << 10)
        workers = [broker.subscribe("-s", line.url, "work", *each, *job) for each in channels]
        producers = [broker.start("pub", each[0], stdin=b"x" * size) for each in channels]
        wait_until(lambda: sum(each.returned > size // 32 for each in line.connections) == 2,
                   "both messages to set out")
        workers += [broker.subscribe("work", *each, *job) for each in channels]
        wait_until(lambda: len(runs.read_text().split()) >= 2, "the jobs")
        assert [each.wait() for each in producers] == [0, 0]
        wait_until(lambda: sum(each.returned > size for each in line.connections) == 2, "the line")
        assert [each.stop() for each in workers] == [0] * 4
    assert succeed(broker, "sub", *channels[1], "--idle", "100ms") == b""
    assert runs.read_text().split() == [str(size)] * 2


CORRECT = """\
p published stream:keyed 0 1
p published stream:keyed 8 2
p acked stream:keyed 0 3
p acked stream:keyed 8 3
a start stream:keyed 0 10
a again stream:keyed 0 20
b start stream:keyed 0 30
b done stream:keyed 0 40
a start stream:keyed 8 50
a done stream:keyed 8 60
"""


def flaws(text: str, **deaths: int) -> str:
    history = JobHistory()
    history.deaths, history.kills = deaths, [25]
    for line in text.splitlines():
        history.add(*line.split(" ", 1))
    return "\n".join(history.violations())


def test_a_correct_history_passes() -> None:
    assert flaws(CORRECT) == ""
    assert flaws(CORRECT.replace("a again stream:keyed 0 20\n", "").replace("a ", "c ", 1),
                 c=20) == ""


@pytest.mark.parametrize("old, new, flaw", [
    ("a again", "a done", "0 ran twice"),
    ("0 20", "0 35", "0 ran twice"),
    ("8 50", "8 35", "two at once"),
    ("8 50\na done stream:keyed 8 60", "8 22\na done stream:keyed 8 24", "out of order"),
    ("a done", "a again", "8 was never done"),
    ("acked stream:keyed 8", "unknown stream:keyed 8", "8 had the outcomes"),
])
def test_a_planted_flaw_is_caught(old: str, new: str, flaw: str) -> None:
    assert flaw in flaws(CORRECT.replace(old, new))
