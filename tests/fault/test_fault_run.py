"""A short fault run, and what its checker makes of histories with a planted flaw."""
import os
import random

import pytest
from fault_footprints import Sample, growth
from fault_history import History
from fault_http import HttpHistory
from fault_run import fault_run
from fault_side_tables import SideHistory
from fault_timers import TimerHistory
from fault_trims import TrimHistory
from job_history import JobHistory

SEED = int(os.environ.get("BUSKER_SEED", random.randrange(2**32)))


def test_three_brokers_on_postgres(database, processes):
    assert fault_run(processes, database, SEED, seconds=7) == []


def test_one_broker_on_sqlite(processes):
    assert fault_run(processes, None, SEED, seconds=1) == []


CORRECT = """\
outcome stream:s acked 0 2
outcome stream:s failed 2 1
outcome stream:s unknown 3 1
published stream:s 4
read stream:s 0 c.0
read stream:s 1 c.1
worked stream:s 1 c.1
worked stream:s 0 c.0
outcome queue:q acked 0 1
published queue:q 1
worked queue:q 0 c.0
edit p c.0 applied 0 1 100
edit p c.1 bounced 0 1 200
edit p c.2 applied -1 2 300
got p 1 c.0 250
saw p 1 c.0 0
saw p 2 c.2 0
"""


def flaws(text, stream="c.0 c.1", space="c.0 c.2"):
    history = History()
    for line in text.splitlines():
        history.add("c", line)
    stored = {"stream:s": stream.split(), "p": space.split()}
    return "\n".join([*history.violations(stored), *history.laggards(stored)])


def test_a_correct_history_passes():
    assert flaws(CORRECT) == ""


def test_a_refusal_is_caught():
    history = History()
    history.add("c", "outcome stream:s failed 0 2")
    assert list(history.refusals()) == ["stream:s refused 2 of c's messages with no cause"]


@pytest.mark.parametrize("stored, flaw", [
    ({"stream": "c.0"}, "c.1 was acked but is lost"),
    ({"stream": "c.0 c.1 c.1"}, "c.1 is stored 2 times"),
    ({"stream": "c.0 c.1 c.2"}, "c.2 is stored, but it ended failed"),
    ({"stream": "c.1 c.0"}, "out of its producer's order"),
    ({"stream": "c.0 c.1 c.3"}, "c.3 of stream:s reached no consumer"),
    ({"space": "c.0"}, "c.2 was applied but is lost"),
    ({"space": "c.0 c.2 c.1"}, "c.1 is stored, but it ended bounced"),
    ({"space": "c.2 c.0"}, "c.0 overwrote a change"),
])
def test_a_wrong_store_is_caught(stored, flaw):
    assert flaw in flaws(CORRECT, **stored)


@pytest.mark.parametrize("old, new, flaw", [
    ("unknown 3 1", "unknown 2 2", "c.2 had 2 outcomes"),
    ("stream:s 4", "stream:s 5", "c.4 had 0 outcomes"),
    ("read stream:s 1 c.1", "read stream:s 0 c.0", "read a gap, a repeat"),
    ("worked stream:s 1", "worked stream:s 2", "where it is not stored"),
    ("worked queue:q 0 c.0\n", "", "c.0 of queue:q reached no consumer"),
    ("applied -1 2", "applied -1 1", "both won 1"),
    ("bounced 0 1", "bounced 1 1", "bounced with no cause"),
    ("c.0 250", "c.0 350", "a stale read gave 1 after 2"),
    ("saw p 1 c.0", "saw p 1 c.1", "version 1 was shown with c.1"),
    ("saw p 2 c.2", "saw p 0 -", "a proxy went back"),
])
def test_a_wrong_answer_is_caught(old, new, flaw):
    assert flaw in flaws(CORRECT.replace(old, new))


CORRECT_SIDE = """\
sent c.0 applied 0 some.a x -2 0 0 - 10
sent c.1 duplicate 0 some.a x -2 0 0 - 20
sent c.2 applied 1 raced - -1 0 0 - 30
sent c.3 bounced 1 raced - -1 0 0 - 40
got raced 1 45
sent c.4 applied -1 some.due - -2 0 900 n 50
sent c.5 applied -1 some.due - -2 0 900 n 60
sent c.6 applied -1 some.due - -2 0 900 m 70
cancel m done
opened filtered
read filtered 0 5
read filtered 2 900
read group 2 900
read group 0 5
opened latest
read latest 1 25
read latest 0 5
read latest 2 900
"""


def told(history, text):
    for verb, *rest in map(str.split, text.splitlines()):
        history.add("c", verb, rest)
    return history


def side_flaws(text, log):
    history = told(SideHistory(), text)
    return "\n".join([*history.violations(log.split()), *history.laggards(log.split())])


@pytest.mark.parametrize("old, new, log, flaw", [
    ("", "", "c.0 c.2 c.5 c.1", "the id x is stored twice"),
    ("", "", "c.0 c.2 c.5 c.3", "c.3 expected -1"),
    ("", "", "c.0 c.2 c.5 c.5", "c.5 is stored 2 times"),
    ("", "", "c.0 c.2 c.5 c.4", "c.4 is stored 1 times"),
    ("", "", "c.0 c.2 c.5 c.6", "c.6 is stored 1 times"),
    ("m done", "m late", "c.0 c.2 c.5", "c.6 is stored 0 times"),
    ("c.2 applied 1", "c.2 applied 0", "c.0 c.2 c.5", "c.2 was told the offset 0"),
    ("duplicate 0", "duplicate 1", "c.0 c.2 c.5", "c.1 was told the offset 1"),
    (" 2 900", " 2 899", "c.0 c.2 c.5", "c.5 came early"),
    ("raced 1 45", "raced -1 45", "c.0 c.2 c.5", "a stale get"),
    ("filtered 2", "filtered 1", "c.0 c.2 c.5", "filtered reader differs"),
    ("read group 0 5\n", "", "c.0 c.2 c.5", "the group has yet to get"),
    ("read latest 0 5\n", "", "c.0 c.2 c.5", "latest reader is behind"),
    ("latest 0 5", "latest 1 25", "c.0 c.2 c.5", "missed or repeated"),
])
def test_a_wrong_id_delay_filter_or_latest_value_is_caught(old, new, log, flaw):
    assert side_flaws(CORRECT_SIDE, "c.0 c.2 c.5") == ""
    assert flaw in side_flaws(CORRECT_SIDE.replace(old, new), log)


CORRECT_TIMERS = """\
command 1 applied
command 2 unknown
command 3 applied
command 4 applied
command 5 failed
event 0 0 1 100 10
event 0 0 2 200 20
event 0 1 3 300 30
event 1 1 4 0 40
event 2 0 2 200 200
"""


@pytest.mark.parametrize("old, new, flaw", [
    ("event 2 0 2 200 200\n", "", "2 never rang"),
    ("200 200\n", "200 199\n", "2 rang early"),
    ("200 200\n", "200 200\nevent 2 0 2 200 201\n", "2 rang again"),
    ("event 2 0 2", "event 2 0 1", "1 rang again, or after it was replaced"),
    ("0 40\n", "0 40\nevent 2 1 3 300 300\n", "3 rang again, or after it was replaced or cancel"),
    ("event 0 0 1 100 10\n", "", "1 was applied but is lost"),
    ("4 applied", "4 failed", "4 is stored, but it ended failed"),
])
def test_a_wrong_timer_is_caught(old, new, flaw):
    assert list(told(TimerHistory(), CORRECT_TIMERS).violations()) == []
    assert flaw in "".join(told(TimerHistory(), CORRECT_TIMERS.replace(old, new)).violations())


CORRECT_TRIMS = """\
sent a applied 0
sent b unknown -1
sent c applied 2
sent d applied 3
read 0 a
lost 1
read 2 c
"""


@pytest.mark.parametrize("old, new, tail, flaw", [
    ("lost 1\n", "", {2: "c", 3: "d"}, "c read 2 in place of 1"),
    ("read 2 c", "read 0 a", {2: "c", 3: "d"}, "c read 0 in place of 1"),
    ("read 0 a", "read 0 b", {2: "c", 3: "d"}, "offset 0 had 2 payloads"),
    ("", "", {2: "c"}, "d has gone"),
    ("", "", {2: "c", 3: "d", 4: "a"}, "a is stored 2 times"),
    ("", "", {2: "c", 3: "d", 4: "x" * 5000}, "past its limit"),
])
def test_a_wrong_trim_is_caught(old, new, tail, flaw):
    assert list(told(TrimHistory(), CORRECT_TRIMS).violations({2: "c", 3: "d"})) == []
    assert flaw in "".join(told(TrimHistory(), CORRECT_TRIMS.replace(old, new)).violations(tail))


CORRECT_HTTP = """\
sent a failed -1
sent a acked 0
sent a duplicate 0
sent b unknown -1
sent b duplicate 1
took 0 a 10
took 0 a 15
settled 0 acked t 20
settled 0 failed t 25
took 1 b 30
settled 1 unknown u 40
"""


def http_flaws(text, log):
    history = told(HttpHistory(), text)
    return "\n".join([*history.violations(log.split()), *history.laggards(log.split())])


@pytest.mark.parametrize("old, new, log, flaw", [
    ("", "", "a", "b was acked but is lost"),
    ("", "", "a b b", "b is stored 2 times"),
    ("b duplicate 1", "b duplicate 0", "a b", "b was told the offset 0"),
    ("a duplicate", "a acked", "a b", "a was acked after it was acked"),
    ("b unknown", "b failed", "a b", "b was duplicate after it was failed"),
    ("took 1 b", "took 1 a", "a b", "where it is not stored"),
    ("a 15", "a 21", "a b", "offset 0 was taken again after its ack"),
    ("0 failed t", "0 acked t", "a b", "the lease t was acked twice"),
    ("1 unknown u", "1 failed u", "a b", "no HTTP worker has acked the offset 1"),
])
def test_a_wrong_answer_over_http_is_caught(old, new, log, flaw):
    assert http_flaws(CORRECT_HTTP, "a b") == ""
    assert flaw in http_flaws(CORRECT_HTTP.replace(old, new), log)


CORRECT_JOBS = """\
published stream:keyed 0 1
published stream:keyed 8 2
start stream:keyed 0 10
done stream:keyed 0 20
start stream:keyed 0 25
start stream:keyed 8 30
done stream:keyed 0 35
done stream:keyed 8 40
acked stream:keyed 0 3
acked stream:keyed 8 4
"""


@pytest.mark.parametrize("old, new, flaw", [
    ("", "", ""),
    ("done stream:keyed 8", "again stream:keyed 8", "stream:keyed 8 was never done"),
    ("8 30", "8 15", "stream:keyed 8 began before its key's last job was done"),
    ("acked stream:keyed 8", "failed stream:keyed 8", "stream:keyed 8 had the outcomes ['failed']"),
])
def test_a_slow_job_may_repeat_but_not_be_lost_or_overtaken(old, new, flaw):
    history = JobHistory()
    for line in CORRECT_JOBS.replace(old, new).splitlines():
        history.add("w", line)
    assert "".join(history.losses()) == flaw


@pytest.mark.parametrize("footprint, flaws", [
    (lambda n: (1, min(n, 25) * 1e6, 20), []),  # a cache fills
    (lambda n: (1, 5e6 + 50e6 * (n % 10 == 9), 20 + 9 * (n % 10 == 9)), []),  # backlogs pass
    (lambda n: (1, 5e6 + n * 1e5, 20), ["a's memory grew from 8.7 to 13.7 MB"]),
    (lambda n: (1, 5e6, 20 + n // 10), ["a's descriptors grew from 23 to 28"]),
    (lambda n: (min(n, 50), 5e6, 20 + n % 50), ["a's descriptors grew from 37.5 to 63.5"]),
])
def test_steady_growth_is_caught(footprint, flaws):
    assert list(growth({"a": [Sample(n, *footprint(n)) for n in range(100)]})) == flaws
