"""The console in a browser, as a pytest plugin with the fixture `page`."""

import itertools

import pytest
from browsers import chromium, emulate
from processes import Processes, wait_until
from selenium.webdriver import ActionChains, Keys


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, broker, place=""):
        self.driver.get(f"{broker.console}/#/{place}")

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def texts(self, selector):
        """Of the elements that are shown."""
        return self.evaluate(f"[...document.querySelectorAll('{selector}')]"
                             ".filter(e => e.getClientRects().length).map(e => e.innerText)")

    def until(self, condition, what):
        """So as not to wait for the page's next second, it has the page ask the broker again, as
        the page does when its tab comes to the front."""
        def check():
            if not (value := condition()) and next(tries) % 10 == 0:
                self.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
            return value

        tries = itertools.count(1)
        return wait_until(check, what)

    def wait(self, text, selector="main"):
        self.until(lambda: any(text in each for each in self.texts(selector)), (text, selector))

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def find(self, path):
        return self.until(lambda: self.driver.find_elements("xpath", path), path)[0]

    def activate(self, path):
        """By the keyboard."""
        self.find(path).send_keys(Keys.ENTER)

    def enter(self, label, text):
        field = self.find(f"//input[starts-with(@aria-label, '{label}')]")
        field.send_keys(Keys.CONTROL, "a", Keys.NULL, text, Keys.ENTER)

    def is_on_screen(self, selector):
        return self.evaluate(
            "(box => box && box.top >= 0 && box.bottom <= innerHeight + 1 && box.left >= 0"
            f" && box.right <= innerWidth)(document.querySelector('{selector}')"
            "?.getBoundingClientRect())")

    def fits_its_width(self):
        """Neither the page nor a table in it scrolls sideways."""
        return self.evaluate("[...document.querySelectorAll('html, .scroll, .tree')]"
                             ".every(e => e.scrollWidth <= e.clientWidth)")

    def complaints(self):
        """Script errors, and whatever the security policy refused."""
        return [each for each in self.driver.get_log("browser") if each["source"] != "network"]


@pytest.fixture(scope="session")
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
