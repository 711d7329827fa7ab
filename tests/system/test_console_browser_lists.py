"""The console's lists of very many channels and groups, in headless Chromium."""

import pytest
import zmq
from busker.v1.bus_pb2 import Open, Opened
from busker.v1.mail_pb2 import Mail
from peer import Peer
from processes import Processes
from selenium.webdriver import Keys
from streams import lines, succeed

pytest_plugins = ["console_page"]

MOSCOW = "stream:Заказы.Москва"


def open_all(peer, requests):
    """Sends every Open before it waits for one, so that they share the store's syncs."""
    router = peer.find(b"busker.bus")
    for request in requests:
        peer.tell(next(peer.ids), router, request, kind=Mail.ASK, ask=next(peer.ids))
    for _ in requests:
        assert isinstance(peer.take(lambda mail, _: mail.kind == Mail.ANSWER)[1], Opened)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Of its 2,000 numbered streams, the first 510 have a backlog in the group `slow`, and the last
    three have the group `Billing`."""
    folder = tmp_path_factory.mktemp("crowded")
    processes = Processes(folder, folder)
    addresses = [b"stream:s%04d" % n for n in range(2000)]
    try:
        broker = processes.broker("--http", "127.0.0.1:0")
        with zmq.Context() as context, (peer := Peer(context, broker.url)).socket:
            open_all(peer.greet(), [
                *(Open(address=each, producer_id=1) for each in addresses[510:-3]),
                *(Open(address=each, consume=True, has_limit=True, group=group)
                  for group, some in [(b"slow", addresses[:510]), (b"Billing", addresses[-3:])]
                  for each in some)])
            producers = [peer.open(each, producer_id=1) for each in addresses[:510]]
            for count, producer in enumerate(producers, 1):
                producer.publish(*[b"m"] * (2 if count < 510 else 3))
            for producer in producers:
                producer.acked()
            peer.send_frame(bye={})
        succeed(broker, "pub", MOSCOW, "m")
        yield broker
    finally:
        processes.close()


def names(page):
    return page.texts("tbody td:first-child")


def test_the_busiest_channel_and_every_group_are_found_among_many(page, crowded):
    succeed(crowded, "pub", "stream:s1500", stdin=lines(0, 500))
    page.open(crowded)
    page.until(lambda: names(page)[:1] == ["stream:s1500"], "the busiest")
    assert page.texts("[aria-label^=Groups] td")[0] == "slow s0509"
    page.press("3")
    page.wait("1–50 of 513", ".pager")
    page.activate("//button[. = 'Last']")
    page.until(lambda: names(page) == ["slow"] * 10 + ["Billing"] * 3, "the groups with no lag")


def test_sorting_and_paging_cover_every_channel(page, crowded):
    def wait_for_first(address):
        page.until(lambda: names(page)[:1] == [address], address)

    page.open(crowded, "channels")
    page.wait("1–50 of 2,001", ".pager")
    for button, first in [("Next", "stream:s0050"), ("Channel", MOSCOW), ("Next", "stream:s1950"),
                          ("Backlog", "stream:s0509"), ("Backlog", "stream:s0510")]:
        page.activate(f"//button[. = '{button}']")
        wait_for_first(first)
    page.driver.refresh()
    wait_for_first("stream:s0510")


def test_search_ignores_case_and_spaces_and_finds_groups(page, crowded):
    page.open(crowded, "channels?skip=100")
    for typed, found in [("заказы", [MOSCOW]), (" S1234 ", ["stream:s1234"]),
                         ("billing 1998", ["stream:s1998\nwith the group Billing"])]:
        page.enter("Search", typed)
        page.until(lambda: names(page) == found, typed)
    page.open(crowded, "groups")
    page.enter("Search groups", "billing ")
    page.until(lambda: names(page) == ["Billing"] * 3, "the groups")
    page.open(crowded, "actors")
    page.enter("Search types", " HEALTH_check ")
    page.until(lambda: ["health_check"] == page.texts(".leaf > span:first-child"), "the actor")


def test_the_search_field_and_the_list_agree(page, crowded):
    def wait_for(text, rows):
        page.until(lambda: (page.evaluate("document.querySelector('main input')?.value"),
                            len(names(page))) == (text, rows), text)

    page.open(crowded, "channels")
    for clear in lambda: page.press(Keys.ESCAPE), page.find("//nav/a[. = 'Channels']").click:
        page.enter("Search", "s123")
        wait_for("s123", 10)
        clear()
        wait_for("", 50)
    page.driver.back()
    wait_for("s123", 10)
