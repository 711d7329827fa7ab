"""What the console says of a broker or a cluster in trouble, in headless Chromium."""

from browsers import emulate
from streams import lines, succeed

pytest_plugins = ["console_page"]

ANY_PORT = ["--http", "127.0.0.1:0"]


def test_a_frozen_broker_is_reported_and_the_warning_stays_in_view(page, processes):
    broker = processes.broker(*ANY_PORT)
    succeed(broker, "pub", "stream:s", stdin=lines(0, 20, "m"))
    emulate(page.driver, 360, 500, "light")
    page.open(broker, "channel?address=stream:s")
    page.wait("m19", ".preview")
    broker.process.pause()
    page.wait("offline", "#status")
    # The warning did not wait for a request to time out, which would leave one with no status.
    assert page.evaluate("performance.getEntriesByType('resource').every(e => e.responseStatus)")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    assert page.is_on_screen("#alerts .problem") and not page.is_on_screen("nav")
    assert "does not answer" in page.texts("#alerts")[0] and "m19" in page.texts(".preview")
    broker.process.resume()
    page.wait("live", "#status")


def test_a_dead_node_and_a_missing_database_are_reported(page, processes, postgres, database):
    a, b = (processes.broker(*ANY_PORT, "--store", database.url, "--name", name, "--lease", "1s")
            for name in "ab")
    b.process.kill()
    page.open(a, "nodes")
    page.wait("Its lease ran out", "td")
    page.press("1")
    page.wait("1 of 2", ".tile")
    page.wait("The node b is down", "#alerts")
    postgres.stop()
    try:
        page.wait("no database", "#status")
        page.wait("The database is away. Streams and entities wait", "#alerts")
        assert page.texts("h1") == ["Overview"]
        page.driver.refresh()
        page.wait("The database is away", "#alerts")
    finally:
        postgres.start()
    page.wait("live", "#status")
    page.wait("Overview", "h1")
