"""A projector that kills its process at one event is found out, and can be skipped."""

import signal

from processes import BUILD

PROGRAM = BUILD / "tests" / "programs" / "crashing_projector"


def test_the_event_stalls_after_a_few_deaths_and_no_other_projector_is_blamed(processes, tmp_path):
    def run(mode):
        program = processes.start(PROGRAM, tmp_path / "data", mode)
        return program.wait(), program.out.decode()

    assert run("fill") == (0, "")
    deaths = 0
    while (result := run("run"))[0] == -signal.SIGKILL:
        deaths += 1
        assert deaths <= 6
    guilty, innocent = result[1].splitlines()
    assert guilty.startswith("guilty 1700 the process died 3 times in this event")
    assert innocent == "innocent 3000 "
    assert run("run") == result
    assert run("skip") == (0, "guilty 3000 \ninnocent 3000 \n")
    assert run("rebuild") == (0, "guilty 3000 \ninnocent 3000 \n")
