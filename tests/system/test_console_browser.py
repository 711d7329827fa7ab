"""The console's pages and its messages, in headless Chromium. The other files named
test_console_browser_* have its long lists, its warnings and signing in."""

import shutil
import signal

import pytest
from browsers import emulate
from processes import BUILD, reserve_port, wait_until
from selenium.webdriver import Keys
from streams import lines, succeed

pytest_plugins = ["console_page"]

MARKUP = "<img/src=x/onerror=alert(1)>"
NAME = MARKUP.rstrip(">")  # which a name may not hold
PAGES = ["", "channels", "groups", "projections", "actors", "nodes"]


@pytest.fixture
def broker(processes):
    return processes.broker("--http", "127.0.0.1:0")


def test_it_goes_from_empty_to_live_to_offline(page, broker):
    page.open(broker)
    page.wait(f"busker -s '{broker.url}' pub", ".empty")
    broker.start("pub", "queue:jobs", stdin=b"job\n" * 7)
    page.wait("backlog 7", ".legend")
    page.wait("queue:jobs", "tbody")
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
    page.until(lambda: len(page.texts(".message")) == 2, "both letters")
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
    for options, text in [
        (["--at", "2020-01-01T00:00:00Z", "--expires", "1s"], b"expired\n"),
        (["first", "--delay", "10h", "--schedule", MARKUP, "--id", MARKUP], b""),
        (["--delay", "20h"], b"later\n" * 29),
        ([], b"taken\nleft\n"),
    ]:
        assert broker.run("pub", "stream:s", "--key", NAME, *options, stdin=text).status == 0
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

    succeed(broker, "pub", "stream:s", stdin=lines(0, 50, "m"))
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
    page.wait("No address or group holds “absent”")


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
        assert page.fits_its_width(), place
        assert place != "groups" or page.texts("td .badge") == ["caught up"]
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
    page.until(lambda: page.texts("td")[1:] == ["caught up", "0", "10", "0", "2"], "its row")
    page.press("6")
    page.wait("north", "tbody")
    assert len(page.texts("tbody tr")) == 2


def test_a_stream_made_anew_and_a_fresh_broker_show_their_own_messages(page, processes):
    processes.reservations.append(port := reserve_port())
    broker = processes.broker("--http", "127.0.0.1:%d" % port.getsockname()[1])
    succeed(broker, "pub", "stream:s", "first")
    page.open(broker, "channel?address=stream:s")
    page.activate("//summary")
    page.wait("first", ".marked pre")
    succeed(broker, "rm", "stream:s", "--yes")
    succeed(broker, "pub", "stream:s", "other")
    page.wait("other", ".preview")
    page.wait("before the stream was made anew", ".missed")
    assert not page.texts(".marked")
    page.activate("//button[. = 'Follow']")
    page.until(lambda: not page.texts(".missed"), "following")
    broker.process.stop(signal.SIGKILL)
    shutil.rmtree(broker.data)
    broker.start_again()
    succeed(broker, "pub", "stream:s", "fresh")
    page.wait("fresh", ".preview")


def test_go_to_shows_and_marks_its_message(page, broker):
    def go(place, selector, text):
        page.evaluate("scrollTo(0, 0)")
        page.enter("Go to", place)
        page.until(lambda: any(text in each for each in page.texts(selector)) and
                   page.is_on_screen(selector), place)

    marked = ".marked summary"
    succeed(broker, "pub", "stream:s", stdin=lines(0, 2000, "m"))
    succeed(broker, "trim", "stream:s", "--to", 1000, "--yes")
    emulate(page.driver, 1280, 500, "light")
    page.driver.execute("cdp", {"cmd": "Emulation.setTimezoneOverride",
                                "params": {"timezoneId": "Asia/Kolkata"}})
    page.open(broker, "channel?address=stream:s")
    for _ in range(2):
        go(" 1,500 ", marked, "m1500")
    url = page.driver.current_url
    go("999", ".missed", "Offset 999 has been trimmed. The oldest message is at offset 1,000.")
    assert not page.texts(marked)
    printed = page.texts("summary .dim")[-2]  # the oldest message's time
    for form in printed, printed.split()[1], printed.split()[0]:
        go("99,999", ".missed", "no message at offset 99,999 yet")
        go(form, marked, "m1000")
    go("2200-01-01T00:00:00Z", ".missed", "No message is from 2200-01-01 05:30:00 or later")
    page.enter("Go to", "2024-02-30 10:00")
    page.wait("give an offset, or a time", ".problem")
    page.driver.get("about:blank")
    page.driver.get(url)
    page.wait("m1500", ".marked pre")
    assert page.is_on_screen(marked)
    link = page.find("//details[@open]//a").get_attribute("href")
    assert link == url


def test_only_a_groups_letters_are_taken_for_dead_letters(page, broker):
    succeed(broker, "pub", "stream:svc", "job")
    succeed(broker, "pub", "stream:svc.dead.reckoning", "position")
    page.open(broker, "channel?address=stream:svc.dead.reckoning")
    page.wait("position", ".preview")
    assert "Messages" in page.texts("h2") and "gave up" not in page.texts("main")[0]
    worker = broker.subscribe("work", "stream:svc", "-g", "g", "--attempts", 1, "--", "false")
    page.open(broker, "channel?address=stream:svc.dead.g")
    page.wait("job", ".preview")
    assert worker.stop() == 0
    succeed(broker, "rm", "stream:svc", "--yes")
    page.wait("The group g of stream:svc has been removed")
    assert "Dead letters" in page.texts("h2")


def test_following_a_busy_stream_keeps_the_focus(page, broker):
    def focused():
        return page.evaluate("document.activeElement.querySelector('.preview')?.innerText")

    succeed(broker, "pub", "stream:s", stdin=lines(0, 30, "m"))
    page.open(broker, "channel?address=stream:s")
    page.wait("m29", ".preview")
    page.find("//button[. = 'Follow']").send_keys(Keys.TAB)
    assert focused() == "m29"
    succeed(broker, "pub", "stream:s", stdin=lines(30, 100, "m"))
    page.wait("the next offset is 100", ".tile")
    assert page.evaluate("document.activeElement.tagName") == "SUMMARY" and focused() == "m29"
    page.driver.switch_to.active_element.send_keys(Keys.SHIFT, Keys.TAB)
    page.wait("m99", ".preview")


def test_the_focus_stays_near_a_row_that_goes(page, broker):
    for name in "ab":
        succeed(broker, "pub", f"stream:{name}", "m")
    page.open(broker, "channels")
    page.find("//a[. = 'stream:b']").send_keys("")
    succeed(broker, "rm", "stream:b", "--yes")
    page.until(lambda: page.texts("td a") == ["stream:a"], "the row to go")
    assert page.evaluate("document.activeElement.innerText") == "stream:a"


# The least contrast of a badge's text, for each colour on each background.
LEAST_CONTRAST = """(() => {
  const pen = document.createElement('canvas').getContext('2d', {willReadFrequently: true});
  const luminance = (...layers) => {
    for (const colour of layers) {
      pen.fillStyle = colour;
      pen.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(each => each / 255)
      .map(each => (each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const badge = document.body.appendChild(document.createElement('span'));
  return Math.min(...['blue', 'green', 'amber', 'red', 'dim'].flatMap(colour => {
    badge.className = `badge ${colour}`;
    const style = getComputedStyle(badge), text = luminance(style.color);
    return ['--page', '--card', '--sunken'].map(name => {
      const behind = luminance(style.getPropertyValue(name), style.backgroundColor);
      return Math.max(text / behind, behind / text);
    });
  }));
})()"""


def test_badges_can_be_read_in_either_theme(page, broker):
    page.open(broker)
    page.wait("live", "#status")
    for _ in "light", "dark":
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
        page.press("t")


def test_a_phone_shows_all_of_why_a_projection_is_stuck(page, processes, database):
    reason = "the account table refuses this row, " * 4 + "x" * 60
    broker = processes.broker("--http", "127.0.0.1:0", "--store", database.url)
    processes.start(BUILD / "tests/programs/bank_node", database.url, 1, 1, reason)
    emulate(page.driver, 360, 900, "light")
    page.open(broker, "projections")
    page.wait(reason, "td")
    assert page.fits_its_width() and page.is_on_screen("[data-title=Why]")
