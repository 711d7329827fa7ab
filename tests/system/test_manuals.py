"""The manual pages, the completions and the systemd unit."""

import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest
from processes import BUILD, BUSKERD, wait_until

SHARE = BUILD / "share"
ROOT = Path(__file__).resolve().parents[2]
UNIT = ROOT / "brokers/buskerd/system/buskerd.service"


def run(*argv, **popen):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60, **popen)
    assert (done.returncode, done.stderr) == (0, ""), done
    return done.stdout


@pytest.mark.parametrize("words", [
    ["busker"], ["busker", "sub"], ["busker", "space", "put"], ["buskerd"], ["buskerd", "restore"],
    ["busker-gateway"],
], ids=" ".join)
def test_a_manual_page_says_all_that_the_help_does(words):
    page = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=2000n",
               SHARE / f"man/man1/{words[0]}.1")
    shown = " ".join(page.split())
    for paragraph in run(BUILD / "bin" / words[0], *words[1:], "--help").split("\n\n"):
        lines = paragraph.removeprefix("Usage:").replace("`", "").splitlines()
        if "Commands" in lines[0]:
            lines = [" ".join([*words, line.split()[0]]) for line in lines[1:]]
        for line in lines[lines[0].endswith(":"):]:
            assert " ".join(line.split()) in shown


def test_the_docs_list_every_setting_of_the_broker():
    listed = (ROOT / "docs/reference/command-line.md").read_text()
    options = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", run(BUSKERD, "--help"), re.MULTILINE))
    assert "--config" in options
    assert {option for option in options if not re.search(f"`{option}[ `]", listed)} == set()


@pytest.mark.parametrize("typed, offered", [
    ("busker sp", "space"),
    ("busker -s pub spac", "space"),
    ("busker space pu", "put"),
    ("busker space put house --ba", "--base"),
    ("busker sub --gr", "--group"),
    ("busker call --gr", ""),
    ("busker sub st", "stream:"),
    ("busker sub --count ", ""),
    ("busker work queue : a -- basenam", "basename"),
    ("buskerd --log-format = j", "json"),
    ("buskerd backup --acc", "--accept-damage"),
])
def test_completion_in_bash(typed, offered):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); "_$1"
                printf '%s\\n' "${COMPREPLY[@]}" """
    words = typed.split(" ")
    got = run("bash", "-c", script, SHARE / "bash-completion/completions" / words[0], *words)
    assert set(got.split()) == set(offered.split())


def test_completion_in_zsh(processes, tmp_path):
    (tmp_path / ".zshrc").write_text(f"""
        fpath=({SHARE}/zsh/site-functions $fpath)
        autoload -U compinit && compinit -u -D
        busker() {{ print "ran $*." }}
        print started
    """)
    (tmp_path / "unique.key").touch()
    keyboard, terminal = pty.openpty()
    shell = processes.start("zsh", "-d", "-i", stdin=terminal, stdout=terminal, stderr=terminal,
                            env={"ZDOTDIR": str(tmp_path), "TERM": "xterm"})
    screen = bytearray()

    def shows(pattern):
        if select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 65536))
        return re.search(pattern, screen)

    try:
        wait_until(lambda: shows(b"started"), "zsh")
        for typed, completed in [(b"spa\tpu\t--ba\t1", b"space put --base=1"),
                                 (b"--key uniq\tsub str\ts", b"--key unique.key sub stream:s")]:
            screen.clear()
            os.write(keyboard, b"busker " + typed + b"\n")
            assert wait_until(lambda: shows(rb"ran (.*)\.\r"), screen)[1] == completed
    finally:
        shell.kill()
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="there is no systemd here")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("=buskerd ", f"={BUSKERD} "))
    assert run("systemd-analyze", "verify", "--man=no", unit) == ""
