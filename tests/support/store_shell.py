"""Drives tests/programs/store_shell.c."""

import subprocess

from processes import BUILD, DEADLINE, wait_until


class Shell:
    """One node's PostgreSQL store. Its first answer says whether it opened."""

    def __init__(self, processes, url, timeout=DEADLINE):
        self.process = processes.start(BUILD / "tests/programs/store_shell", url,
                                       int(timeout * 1000), stdin=subprocess.PIPE)
        self.answered = 0

    def send(self, line):
        self.process.popen.stdin.write(line.encode() + b"\n")
        self.process.popen.stdin.flush()

    def has_answer(self):
        return self.process.out.count(b"\n") > self.answered

    def answer(self):
        self.process.wait_for(self.has_answer, "an answer")
        self.answered += 1
        return self.process.out.decode().splitlines()[self.answered - 1]

    def ask(self, line):
        self.send(line)
        return self.answer()

    def insist(self, line):
        """Asks until the database is in reach."""
        return wait_until(lambda: not (got := self.ask(line)).startswith(AWAY) and got, line)

    def claim(self, write):
        """Insists on a write that takes a lease, and gives its epoch."""
        answer = self.insist(write)
        assert answer.startswith("ok "), answer
        return int(answer.removeprefix("ok "))


AWAY, IN_DOUBT, FENCED = "node unreachable: ", "outcome unknown: ", "fenced: "


def open_shell(processes, url, **options):
    shell = Shell(processes, url, **options)
    assert shell.answer() == "ok"
    return shell
