"""The console's pages, in headless Chromium."""

import pytest
from browsers import chromium, emulate
from processes import BUILD, Processes, wait_until
from selenium.webdriver import ActionChains, Keys

MARKUP = "<img/src=x/onerror=alert(1)>"
NAME = MARKUP.rstrip(">")  # which a name may not hold
PAGES = ["", "channels", "groups", "projections", "actors", "nodes"]


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, broker, place=""):
        self.driver.get(f"{broker.console}/#/{place}")

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll('{selector}')].map(e => e.innerText)")

    def wait(self, text, selector="main"):
        wait_until(lambda: any(text in each for each in self.texts(selector)), (text, selector))

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def activate(self, path):
        """By the keyboard."""
        wait_until(lambda: self.driver.find_elements("xpath", path), path)[0].send_keys(Keys.ENTER)

    def complaints(self):
        """Script errors, and whatever the security policy refused."""
        return [each for each in self.driver.get_log("browser") if each["source"] != "network"]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    processes = Processes(folder, folder)
    try:
        with chromium(processes) as started:
            yield started
    finally:
        processes.close()


@pytest.fixture
def page(driver):
    emulate(driver, 1280, 800, "light")
    yield Page(driver)
    driver.get("about:blank")
    assert Page(driver).complaints() == []


@pytest.fixture
def broker(processes):
    return processes.broker("--http", "127.0.0.1:0")


def test_it_goes_from_empty_to_live_to_offline(page, broker):
    page.open(broker)
    page.wait(f"busker -s '{broker.url}' pub", ".empty")
    broker.start("pub", "queue:jobs", stdin=b"job\n" * 7)
    page.wait("backlog 7", ".legend")
    assert "queue:jobs" in page.texts("tbody")[0] and not page.texts(".empty")
    assert page.evaluate("document.querySelector('.plot .line.amber').getBBox().height") > 50
    broker.process.kill()
    page.wait("offline", "#status")


def test_a_page_says_why_it_shows_no_messages(page, processes):
    broker = processes.broker("--http", "127.0.0.1:0", listen="ipc://b")
    assert broker.run("pub", "stream:s", "SECRET").status == 0
    page.open(broker, "channel?address=stream:s")
    page.wait("this broker listens on ipc://", ".note")
    assert "SECRET" not in page.texts("main")[0] and not page.texts(".problem")


def test_a_full_store_is_announced(page, processes):
    broker = processes.broker("--http", "127.0.0.1:0", "--max-store", "2MB")
    assert any(broker.run("pub", "stream:s", stdin=b"x" * 200_000).status for _ in range(20))
    page.open(broker)
    page.wait("The store is full", ".problem")
    page.wait("% full", ".tile")
    page.wait("Failed publishes", ".tile")


def test_a_dead_letter_is_found_by_keyboard_and_markup_stays_text(page, broker):
    stream = f"stream:{NAME}"
    assert broker.run("pub", stream, MARKUP, "--key", MARKUP, "--header", f"h={MARKUP}").status == 0
    broker.subscribe("work", stream, "--group", NAME, "--attempts", 1, "--", "false")
    page.open(broker)
    page.wait("1 ›")
    page.press("3")
    page.wait("Groups", "h1")
    assert page.texts("td")[:2] == [NAME, stream]
    page.activate("//a[contains(., '›')]")
    page.wait("exit 1", ".message summary")
    page.activate("//summary")
    page.wait(MARKUP, ".message pre")
    assert page.texts(".facts dd").count(MARKUP) == 2
    assert page.texts("main img") == []


def test_redriven_letters_are_marked(page, broker):
    assert broker.run("pub", "stream:s", stdin=b"a\nb\n").status == 0
    worker = broker.subscribe("work", "stream:s", "--group", "g", "--attempts", 1, "--", "false")
    page.open(broker, "channel?address=stream:s.dead.g")
    wait_until(lambda: len(page.texts(".message")) == 2, "both letters")
    assert worker.stop() == 0 and not page.texts(".message .green")
    assert broker.run("redrive", "stream:s", "--group", "g", "--from", 1).status == 0
    page.wait("redriven", ".message summary")
    assert ["redriven" in each for each in page.texts(".message summary")] == [True, False]


def test_a_stalled_group_is_explained_and_its_key_stays_text(page, broker):
    assert broker.run("pub", "stream:s", "--key", MARKUP, stdin=b"a\nb\n").status == 0
    broker.subscribe("work", "stream:s", "-g", "g", "--ordered", "--backoff", "10h", "--", "false")
    page.open(broker, "channel?address=stream:s")
    page.wait("1 waiting for a retry (the next is due in ", ".note")
    page.wait(f"1 blocked, most of all by the key {MARKUP}", ".note")
    page.wait("retry 'stream:s' --group 'g'", ".note")
    assert page.texts("main img") == []


def test_a_latest_value_is_looked_up_and_then_seen_to_be_deleted(page, broker):
    assert broker.run("retain", "stream:s", "--latest").status == 0
    assert broker.run("pub", "stream:s", MARKUP, "--key", MARKUP, "--id", MARKUP,
                      "--expires", "10h").status == 0
    page.open(broker, "channel?address=stream:s")
    page.wait("keeps latest values", ".badge")
    page.wait("remembers ids for 24 h", ".badge")
    page.driver.find_element("xpath", "//input[@aria-label = 'Look up a key']").send_keys(
        MARKUP, Keys.ENTER)
    page.wait(MARKUP, ".latest pre")
    page.wait("in 9 h", ".latest dd")
    assert page.texts(".latest dd").count(MARKUP) == 2  # the key and the id
    assert broker.run("pub", "stream:s", "--key", MARKUP, "--delete").status == 0
    page.wait(f"the key '{MARKUP}' has no value", ".note")
    page.wait("deletion", ".message summary")
    assert page.texts("main img") == []


def test_scheduled_messages_and_a_groups_filter_are_shown_as_text(page, broker):
    for options, lines in [
        (["--at", "2020-01-01T00:00:00Z", "--expires", "1s"], b"expired\n"),
        (["first", "--delay", "10h", "--schedule", MARKUP, "--id", MARKUP], b""),
        (["--delay", "20h"], b"later\n" * 29),
        ([], b"taken\nleft\n"),
    ]:
        assert broker.run("pub", "stream:s", "--key", NAME, *options, stdin=lines).status == 0
    assert broker.run("sub", "stream:s", "-g", "g", "--match-key", NAME, "--count", 1).status == 0
    page.open(broker, "channel?address=stream:s")
    page.wait("the first 20 of 30", ".note")
    page.wait("expired", ".message .badge")
    due, *texts = page.texts("[aria-label=Scheduled] td")[:4]
    assert due.startswith("in 9 h") and texts == [MARKUP, NAME, MARKUP]
    group = dict(zip(page.texts("[aria-label=Groups] th"), page.texts("[aria-label=Groups] td")))
    assert (group["Filter"].strip(), group["Expired"], group["Lag"]) == (f"key {NAME}", "1", "≤ 1")
    assert page.texts("main img") == []
    emulate(page.driver, 360, 700, "light")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_messages_are_paged_and_followed(page, broker):
    def wait_for_newest(offset):
        wait_until(lambda: page.texts(".preview")[:1] == [f"m{offset}"], offset)

    lines = b"".join(b"m%d\n" % i for i in range(50))
    assert broker.run("pub", "stream:s", stdin=lines).status == 0
    page.open(broker, "channel?address=stream:s")
    wait_for_newest(49)
    for button, newest in ("Older", 29), ("Oldest", 19), ("Newer", 39), ("Follow", 49):
        page.activate(f"//button[. = '{button}']")
        wait_for_newest(newest)
    assert broker.run("pub", "stream:s", "m50").status == 0
    wait_for_newest(50)
    assert page.evaluate("document.activeElement.innerText") == "Follow"  # updates keep the focus
    page.open(broker, "channels")
    page.wait("Channels", "h1")
    page.press("/", "absent")
    page.wait("No address holds “absent”")


def test_every_page_fits_a_narrow_screen_in_either_theme(page, processes):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    broker = processes.broker("--http", "127.0.0.1:0", "--name", "north")
    long = "stream:" + "x" * 200
    assert broker.run("pub", long, "y" * 500).status == 0
    assert broker.run("sub", long, "--group", "readers", "--count", 1).status == 0
    emulate(page.driver, 360, 700, "dark")
    expected = ["Busiest channels", "xxx", "readers", "No projections", "health_check",
                "this one", "yyy"]
    for place, text in zip([*PAGES, f"channel?address={long}"], expected):
        page.open(broker, place)
        page.wait(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, place
    dark = background()
    page.press("t")
    assert background() != dark
    page.driver.refresh()
    page.wait("yyy")
    assert background() != dark


def test_a_cluster_shows_its_projections_and_nodes(page, processes, database):
    broker = processes.broker("--http", "127.0.0.1:0", "--store", database.url, "--name", "north")
    processes.start(BUILD / "tests/programs/bank_node", database.url, 2, 10).wait_out("10 10\n$")
    page.open(broker, "projections")
    wait_until(lambda: page.texts("td")[1:] == ["caught up", "0", "10", "0", "2"], "its row")
    page.press("6")
    page.wait("north", "tbody")
    assert len(page.texts("tbody tr")) == 2
