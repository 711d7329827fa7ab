"""One broker on several addresses, and who may use its socket."""

import os
import re
import stat
from pathlib import Path

import pytest
from processes import BUSKER, BUSKERD

EXAMPLE = Path(__file__).resolve().parents[2] / "brokers/buskerd/system/buskerd.ini"
# Root may use any socket until it gives that power up.
PLAIN = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []


def test_the_example_serves_one_bus_on_a_port_and_a_socket_for_its_group(processes, tmp_path):
    text = EXAMPLE.read_text().replace(":7460", ":0")
    (tmp_path / "b.ini").write_text(re.sub("/(run|var/lib)/busker", ".", text))
    for _ in "first", "after a crash":
        broker = processes.start(BUSKERD, "--config", "b.ini", umask=0o077)
        port, socket = broker.wait_out(r"ready on (tcp:\S+)\nalso on (ipc:\S+)\n").groups()
        assert stat.S_IMODE((tmp_path / "busker.sock").stat().st_mode) == 0o660
        reader = processes.start(BUSKER, "-s", port, "sub", "topic:a", "--count", 1)
        reader.wait_err("subscribed")
        assert processes.run(BUSKER, "-s", socket, "pub", "topic:a", "across").status == 0
        reader.wait_out("across")
        broker.stop(9)


@pytest.mark.parametrize("locked", ["run/b", "run"])
def test_a_client_that_the_socket_refuses_is_told_why(processes, tmp_path, locked):
    (tmp_path / "run").mkdir()
    broker = processes.broker(listen="ipc://run/b")
    publish = *PLAIN, BUSKER, "-s", broker.url, "pub", "stream:a", "m"
    (tmp_path / locked).chmod(0)
    refused = processes.run(*publish)
    (tmp_path / locked).chmod(0o700)
    refused.assert_fails(1, "ipc://run/b: permission denied")
    assert processes.run(*publish).status == 0
