"""The example of a view, run as its reader would."""

import subprocess
from pathlib import Path

from processes import BUILD

EXAMPLES = BUILD / "examples"


def test_log_view_agrees_with_sort_and_uniq_over_two_runs(processes):
    """Where the system has a dpkg log, that is the bulk of the input."""
    logs = [path.read_bytes() for path in Path("/var/log").glob("dpkg.log")]
    real = b"".join(b"".join(logs).splitlines(keepends=True)[-10000:])
    stamp = b"2024-01-31 23:59:59 "
    odd = [b"", b"short", stamp + b"\xff\0\r", stamp + b"x" * 3000, stamp + b"x" * 2000]
    pages = [stamp + b"line %d" % (n % 1500) for n in range(2000)]
    so_far = b""
    for lines in real, b"\n".join(odd + pages):
        so_far += lines
        expected = subprocess.run("cut -b 21-1044 | LC_ALL=C sort | uniq -c", shell=True,
                                  input=so_far, capture_output=True, check=True)
        view = processes.run(EXAMPLES / "log_view", "data", stdin=lines)
        assert view.status == 0, view
        assert view.out.split(b"\n") == expected.stdout.split(b"\n")
