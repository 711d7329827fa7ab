"""examples/orders, used from the command line: timers, intended commands, mail and erasure."""

import contextlib
import itertools
import os
import re
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest
from clusters import Cluster
from effect_servers import SmtpServer
from postgres import BIN
from processes import BUILD, BUSKER, wait_until
from streams import objects, succeed

SERVICE = BUILD / "examples/order_service"
SOURCES = Path(__file__).resolve().parents[2] / "examples/orders"
PAID = ["Placed", "PaymentBegun", "Paid"]
DECLINED = ["Placed", "PaymentBegun", "Declined"]


@pytest.fixture
def mail():
    with contextlib.closing(SmtpServer()) as server:
        yield server


def options(mail):
    return "--http", "off", "--smtp", mail.url


@pytest.fixture
def shop(mail, processes):
    return processes.broker(*options(mail), program=SERVICE)


def protoc(action, message, data):
    return subprocess.run(["protoc", action, f"shop.{message}", "shop.proto"], cwd=SOURCES,
                          input=data, capture_output=True, check=True).stdout


def attempt(shop, entity, command, fields=""):
    """`entity` is a type and an id, such as "order 1001"."""
    return shop.run("entity", "command", "shop", *entity.split(), f"shop.{command}",
                    stdin=protoc("--encode", command, fields.encode()))


def send(shop, entity, command, fields=""):
    sent = attempt(shop, entity, command, fields)
    assert sent.status == 0, sent
    return objects(sent.out)[0]


def register(shop, customer, name):
    return send(shop, f"customer {customer}", "Register",
                f'name: "{name}" email: "{name.lower()}@example.org" cents: 5000')


def place(shop, order, customer, cents, within_ms=0):
    send(shop, f"order {order}", "Place",
         f'customer: "{customer}" cents: {cents} pay_within_ms: {within_ms}')


def log(shop, entity):
    return objects(succeed(shop, "entity", "log", "shop", *entity.split()))


def story(shop, entity):
    return [event["type"].removeprefix("shop.") for event in log(shop, entity)]


def wait_for_event(shop, entity, name):
    """Returns the time of the entity's first event of that type."""
    event, *_ = wait_until(lambda: [each for each in log(shop, entity)
                                    if each["type"] == f"shop.{name}"], f"{entity} to be {name}")
    return datetime.fromisoformat(event["time"]).timestamp()


def state(shop, entity):
    raw = succeed(shop, "entity", "get", "shop", *entity.split(), "--raw")
    text = protoc("--decode", entity.split()[0].title(), raw).decode()
    return dict(line.split(": ") for line in text.splitlines())


def erase(shop, customer):
    succeed(shop, "entity", "erase", "shop", "customer", customer, "--yes")


def names_in(files, *names):
    held = b"".join(file.read_bytes() for file in files if file.is_file()).lower()
    return [name for name in names if name.lower().encode() in held]


def test_the_readme_pays_one_order_and_has_another_declined(shop, mail, processes):
    script = re.search(r"```sh\n(.*?)```", (SOURCES / "README.md").read_text(), re.S)[1]
    ran = processes.run("sh", "-ec", script, cwd=SOURCES, env={
        "BUSKER_URL": shop.url, "PATH": f"{BUSKER.parent}:{os.environ['PATH']}"})
    assert ran.status == 0 and b"c17\tAnn Example\n" in ran.out, ran

    wait_for_event(shop, "order 1001", "Paid")
    wait_for_event(shop, "order 1002", "Declined")
    assert story(shop, "order 1001") == PAID
    assert "not enough credit" in log(shop, "order 1002")[2]["payload"]
    assert state(shop, "customer c17")["cents"] == "1002"
    due = int(state(shop, "order 1001")["due_ns"]) / 1e9
    assert due - wait_for_event(shop, "order 1001", "Placed") == pytest.approx(30 * 60, abs=60)
    (sent,) = mail.wait_for(1)
    assert sent.recipients == ["<ann@example.org>"]
    assert sent.text == "Dear Ann Example,\r\nthank you for paying €39.98 for order 1001.\r\n"

    attempt(shop, "order 1001", "Pay").assert_fails(1, "that order is paid")
    attempt(shop, "order 1003", "Place", "cents: 1").assert_fails(1, "the customer is empty")
    attempt(shop, "customer c18", "Register", 'name: "Bob" email: "bob,eve@example.org"'
            ).assert_fails(1, "mail address")


def test_an_erased_customer_is_in_no_file_of_the_store_and_no_later_backup(shop, mail, processes):
    names = "Annabelle", "Bartholomew", "Cassandra"
    mail.strangers.add("<bartholomew@example.org>")  # so a dead letter holds his name and address
    for number, name in enumerate(names):
        register(shop, f"c{number}", name)
        place(shop, number, f"c{number}", 100)
        send(shop, f"order {number}", "Pay")
    for number in range(3):
        wait_for_event(shop, f"order {number}", "Paid")
    dead = "projection", "dead", "shop", "confirmations", "--json"
    wait_until(lambda: b"bartholomew@" in succeed(shop, *dead), "the dead letter")
    assert names_in(shop.data.iterdir(), *names) == list(names)

    erase(shop, "c0")
    erase(shop, "c1")
    backup = processes.run(SERVICE, "backup", "--data", shop.data, "backup.db")
    assert backup.status == 0, backup
    assert names_in([processes.folder / "backup.db"], *names) == ["Cassandra"]

    assert succeed(shop, "view", "shop", "customers") == b"c2\tCassandra\n"
    assert not succeed(shop, *dead)
    assert story(shop, "order 0") == PAID
    shop.run("entity", "log", "shop", "customer", "c0").assert_fails(1, "erased")
    attempt(shop, "customer c0", "Register", 'name: "A" email: "a@example.org"'
            ).assert_fails(1, "erased")
    place(shop, "late", "c0", 100)
    send(shop, "order late", "Pay")
    wait_for_event(shop, "order late", "Declined")
    assert shop.process.stop() == 0  # which spares the wait of two seconds for clean files
    assert names_in(shop.data.iterdir(), *names) == ["Cassandra"]
    assert len(mail.received) == 2


def test_payments_go_on_while_mail_is_down_and_erasure_waits_for_it(shop, mail):
    mail.status = mail.busy
    register(shop, "c", "Annabelle")
    place(shop, 1, "c", 100)
    send(shop, "order 1", "Pay")
    wait_for_event(shop, "order 1", "Paid")
    (put_off,) = mail.wait_for(1)
    shop.run("entity", "erase", "shop", "customer", "c", "--yes", "--timeout", "300ms"
             ).assert_fails(1, "not finished")
    assert state(shop, "customer c")["name"] == '"Annabelle"'
    shop.process.kill()
    mail.heal()
    shop.start_again()
    erase(shop, "c")
    assert (mail.received[-1].key, mail.received[-1].status) == (put_off.key, 250)


def kill_with_work_due(shop, successor, number):
    """Kills the shop with three orders open, and checks what `successor()` makes of them. Returns
    that node, and whether the kill came early enough to leave it a timer and a command."""
    customer, within_ms = f"c{number}", 600 << number
    unpaid, dear, cheap = (f"{name}{number}" for name in ("unpaid", "dear", "cheap"))
    register(shop, customer, "Annabelle")
    place(shop, cheap, customer, 100)
    place(shop, dear, customer, 9999, within_ms)
    too_late = attempt(shop, f"order {dear}", "Pay").status
    place(shop, unpaid, customer, 100, within_ms)
    send(shop, f"order {cheap}", "Pay")
    shop.process.kill()
    killed, shop = time.time(), successor()

    paid = wait_for_event(shop, f"order {cheap}", "Paid")
    cancelled = wait_for_event(shop, f"order {unpaid}", "Cancelled")
    wait_for_event(shop, f"order {dear}", "Cancelled")
    assert cancelled >= int(state(shop, f"order {unpaid}")["due_ns"]) / 1e9 - 0.001
    assert story(shop, f"order {unpaid}") == ["Placed", "Cancelled"]
    assert too_late or story(shop, f"order {dear}") == [*DECLINED, "Cancelled"]
    assert story(shop, f"order {cheap}") == PAID
    assert story(shop, f"customer {customer}") == ["Registered", "Charged"]
    # An order would refuse a timer or a command that came twice, and that is logged.
    assert not re.search(r"refused a shop\.", shop.process.err)
    return shop, not too_late and min(paid, cancelled) > killed


def kill_until_early_enough(shop, successor):
    for number in range(6):
        shop, early = kill_with_work_due(shop, successor, number)
        if early:
            return shop
    pytest.fail("each time, the work was done before the kill")


def test_a_timer_and_a_payment_outlive_a_kill(shop):
    kill_until_early_enough(shop, lambda: shop.start_again() or shop)


def two_customers_of_one_partition(shop):
    found = {}
    for number in itertools.count():
        name = f"Leaver{number}x"
        partition = register(shop, name, name)["partition"]
        if partition in found:
            return found[partition], name
        found[partition] = name


def test_a_new_owner_gives_timers_and_commands_once_and_any_node_erases(mail, database, processes):
    with Cluster(processes, database, *options(mail), lease=0.5, names="a",
                 program=SERVICE) as cluster:
        # Until it is killed each node is alone, and so owns every partition.
        names = (f"n{number}" for number in itertools.count())
        heir = kill_until_early_enough(cluster.nodes[0], lambda: cluster.add(next(names)))

        # One of the two erasures is asked through a node that does not own the customer.
        nodes = heir, cluster.add("other")
        leavers = two_customers_of_one_partition(heir)
        for node, customer in zip(nodes, leavers):
            erase(node, customer)
        for node, customer in itertools.product(nodes, leavers):
            node.run("entity", "get", "shop", "customer", customer).assert_fails(1, "erased")
        listed = succeed(nodes[1], "view", "shop", "customers").decode()
        assert "Annabelle" in listed and not any(name in listed for name in leavers)

        dump = subprocess.check_output([BIN / "pg_dump", database.url], text=True)
        assert b"Annabelle".hex() in dump
        assert not [name for name in leavers if name.encode().hex() in dump]
