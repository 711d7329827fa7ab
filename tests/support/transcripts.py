"""Types the commands of a page of the manual into one shell, and compares what they print.

In a `console` block, a line that starts with "$ " is a command, and the lines after it are what the
terminal shows: standard output and standard error. "…" there stands for any text within a line. A
command that ends in "# a moment later" is repeated until it shows that. A `c` block after the words
"as `NAME.c`:" is saved under that name.
"""

import os
import re
import subprocess

from processes import BUILD, SANITIZER_REPORT, reserve_port, wait_until

STEP = re.compile(r"as `(?P<file>\w+\.c)`:\n\n```c\n(?P<source>.*?)^```"
                  r"|^```console\n(?P<session>.*?)^```", re.S | re.M)
COMMAND = re.compile(r"^\$ ((?:.*[\\|]\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
JOB_NOTICE = re.compile(r"^bash: line \d+: +\d+ (Killed|Terminated).*\n", re.M)
BROKER, CONSOLE = "127.0.0.1:7460", "127.0.0.1:7461"


def shows(screen, expected):
    return re.fullmatch(".*".join(map(re.escape, expected.split("…"))), screen)


class Terminal:
    """A bash in the test's folder, in which free ports stand in for the default ones."""

    def __init__(self, processes, path=(BUILD / "bin",), **env):
        self.folder = processes.folder
        self.statuses = processes.logs / "statuses"
        self.statuses.touch()
        self.seen = 0
        self.real = {}
        for default in BROKER, CONSOLE:
            processes.reservations.append(reserve_port())
            self.real[default] = f"127.0.0.1:{processes.reservations[-1].getsockname()[1]}"
        self.shell = processes.start(
            "bash", "--norc", stdin=subprocess.PIPE, stderr=subprocess.STDOUT,
            env={"PATH": os.pathsep.join([*map(str, path), os.environ["PATH"]]),
                 "LC_ALL": "C.UTF-8", "BUSKER_URL": f"tcp://{self.real[BROKER]}", **env})
        self.type("set -o pipefail")
        self.add_service("buskerd")

    def add_service(self, name, options=""):
        """Has a program that is run as buskerd is, with `&`, listen on the free ports."""
        ports = f"--listen tcp://{BROKER} --http {CONSOLE}"
        self.type(f'{name}() {{ exec {name} {ports} {options} "$@"; }}')

    def type(self, command):
        """Returns the exit status."""
        for default, real in self.real.items():
            command = command.replace(default, real)
        done = self.statuses.stat().st_size
        self.shell.popen.stdin.write(
            f"{{ {command}\n}} </dev/null; echo $? >>'{self.statuses}'\n".encode())
        self.shell.popen.stdin.flush()
        return int(self.shell.wait_for(lambda: self.statuses.read_text()[done:], command))

    def screen(self):
        """What has been printed since the last command was checked, and where that ends."""
        out = self.shell.out
        text = JOB_NOTICE.sub("", out[self.seen:].decode())
        for default, real in self.real.items():
            text = text.replace(real, default)
        # A page cannot show whether the last line has a line end.
        return text.removesuffix("\n"), len(out)

    def check(self, command, expected):
        print(f"$ {command}")
        expected = expected.removesuffix("\n")
        status, text, end = None, None, None

        def look():
            nonlocal text, end
            text, end = self.screen()
            return shows(text, expected)

        def run_and_look():
            nonlocal status
            self.seen = end or self.seen
            status = self.type(command)
            return look()

        try:
            if command.endswith("# a moment later"):
                wait_until(run_and_look, command)
            elif not run_and_look() and command.endswith("&"):
                wait_until(look, command)
        finally:
            print(text)
        assert shows(text, expected), f"$ {command}\n{text}\nbut the page has:\n{expected}"
        assert status == 0 or expected, f"{command} failed in silence"
        self.seen = end

    def follow(self, page):
        """Goes through the whole page, which must end all that it starts."""
        commands = 0
        for step in STEP.finditer(page.read_text()):
            if step["file"]:
                self.check(f"cat >{step['file']} <<'END'\n{step['source']}END", "")
                continue
            assert step["session"].startswith("$ ")
            for command, expected in COMMAND.findall(step["session"]):
                self.check(command, expected)
                commands += 1
        assert commands
        self.check("wait", "")
        for log in self.folder.glob("*.log"):
            assert not SANITIZER_REPORT.search(log.read_text()), log.read_text()
