"""The examples of entities and projections, run as their reader would."""

import contextlib
import json
import subprocess
import time
from pathlib import Path

import pytest
from effect_servers import SmtpServer
from processes import BUILD, BUSKER, wait_until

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


class Shop:
    def __init__(self, processes, mail):
        self.processes, self.mail = processes, mail
        self.open()

    def open(self):
        self.service = self.processes.start(EXAMPLES / "order_service", "data", "tcp://127.0.0.1:0",
                                            self.mail.url)
        self.url = self.service.wait_err(r"open on (\S+)\n")[1]

    def start(self, words):
        return self.processes.start(EXAMPLES / "order_client", self.url, *words.split())

    def run(self, words):
        client = self.start(words)
        assert client.wait() == 0, client
        return client.out.decode()

    def takings(self):
        rows = map(str.split, self.run("show takings").splitlines())
        return {day: int(cents) for day, cents in rows}


@pytest.fixture
def shop(processes):
    with contextlib.closing(SmtpServer()) as mail:
        shop = Shop(processes, mail)
        yield shop
        assert shop.service.stop() == 0, shop.service


def today():
    return time.strftime("%F", time.gmtime())


def test_an_order_reaches_both_views_the_mail_and_the_bus(shop, processes):
    opening_day = today()
    shop.run("restock lamp 10 1999")
    shop.run("restock desk 1 25000")
    assert shop.run("order lamp 2 ann@example.org 1001") == "ordered\n"
    assert shop.run("order lamp 2 ann@example.org 1001") == "already ordered\n"
    shop.start("order lamp 9 bob@example.org 1002").assert_fails(1, "only 8 in stock")
    shop.start("order lamp 1 bob,eve@example.org 1003").assert_fails(1, "mail address")
    rivals = [shop.start(f"order desk 1 {name}@example.org {name}") for name in ("cy", "di", "ed")]
    assert sorted(rival.wait() for rival in rivals) == [0, 1, 1]

    assert shop.run("show stock") == "desk 0\nlamp 8\n"
    wait_until(lambda: sum(shop.takings().values()) == 2 * 1999 + 25000, "the takings")
    assert set(shop.takings()) <= {opening_day, today()}
    first, _ = shop.mail.wait_for(2)
    assert first.recipients == ["<ann@example.org>"]
    assert first.text == "Thank you for ordering 2 × lamp.\r\nThe total is €39.98.\r\n"

    reader = processes.run(BUSKER, "-s", shop.url, "sub", "stream:@shop.0", "--json", "--count", 4)
    assert reader.status == 0, reader
    events = map(json.loads, reader.out.splitlines())
    assert [(event["key"], event["type"]) for event in events] == [
        ("lamp", "shop.Restocked"), ("desk", "shop.Restocked"),
        ("lamp", "shop.Sold"), ("desk", "shop.Sold")]


def test_orders_are_taken_while_mail_is_down_and_confirmed_after_a_crash(shop):
    shop.mail.status = 451
    shop.run("restock lamp 10 100")
    shop.run("order lamp 1 ann@example.org 1")
    (refused,) = shop.mail.wait_for(1)
    shop.run("order lamp 2 bob@example.org 2")
    shop.service.kill()
    shop.mail.heal()
    shop.open()

    assert shop.run("order lamp 2 bob@example.org 2") == "already ordered\n"
    assert shop.run("show stock") == "lamp 7\n"
    wait_until(lambda: sum(shop.takings().values()) == 300, "the takings")
    wait_until(lambda: shop.mail.received[-1].recipients == ["<bob@example.org>"], "Bob's mail")
    assert (shop.mail.received[-2].key, shop.mail.received[-2].status) == (refused.key, 250)
