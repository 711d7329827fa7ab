"""Signing in to the console with a token, in headless Chromium."""

import signal

import pytest
from browsers import emulate
from processes import BUSKER
from streams import succeed

pytest_plugins = ["console_page"]


class Guarded:
    """A broker that withholds messages. The token of `ada` may consume only stream:open."""

    def __init__(self, processes):
        self.token, self.hash_line = processes.run(BUSKER, "token").out.decode().splitlines()
        self.config = processes.folder / "b.ini"
        self.write("stream:open")
        self.broker = processes.broker("--http", "127.0.0.1:0", "--config", self.config,
                                       listen="ipc://b")
        for name in "open", "closed":
            succeed(self.broker, "pub", f"stream:{name}", "SECRET")

    def write(self, address):
        self.config.write_text(
            f"[access ada]\n{self.hash_line}\nconsume = {address}\n" if address else "")

    def allow(self, address):
        """With None, it revokes the token."""
        self.write(address)
        self.broker.process.send_signal(signal.SIGHUP)


@pytest.fixture
def guarded(processes):
    return Guarded(processes)


def shows_secret(page):
    return page.evaluate("document.body.textContent.includes('SECRET')")


def stored(page):
    return page.evaluate("[Object.values(sessionStorage), Object.values(localStorage),"
                         " document.cookie, document.querySelector('dialog input')?.value ?? '']")


def test_a_token_shows_the_messages_that_its_rights_allow(page, guarded):
    emulate(page.driver, 360, 700, "light")
    page.open(guarded.broker, "channel?address=stream:open")
    page.activate("//main//button[. = 'Sign in']")
    page.enter("Token", guarded.token + "x")
    page.wait("does not know that token", "dialog")
    assert not shows_secret(page)
    page.enter("Token", f" {guarded.token} ")
    page.wait("SECRET", ".preview")
    assert stored(page) == [[guarded.token], [], "", ""] and page.fits_its_width()
    assert guarded.token not in page.driver.current_url
    page.driver.refresh()
    page.wait("SECRET", ".preview")
    page.wait("ada", "#account")
    page.open(guarded.broker, "channel?address=stream:closed")
    page.wait("consume", ".note")
    assert not shows_secret(page)
    page.driver.back()
    page.wait("SECRET", ".preview")
    page.activate("//button[. = 'Sign out']")
    assert not shows_secret(page) and stored(page) == [[], [], "", ""]
    page.wait("not shown without a token", ".note")


def test_messages_go_with_the_right_and_revoking_signs_out(page, guarded):
    page.open(guarded.broker, "channel?address=stream:open")
    page.activate("//header//button[. = 'Sign in']")
    page.enter("Token", guarded.token)
    page.wait("SECRET", ".preview")
    guarded.allow("stream:other")
    page.wait("consume", ".note")
    assert not shows_secret(page)
    guarded.allow("stream:open")
    page.wait("SECRET", ".preview")
    guarded.allow(None)
    page.wait("You have been signed out", "#alerts")
    assert not shows_secret(page) and stored(page) == [[], [], "", ""]
    page.wait("not shown without a token", ".note")
    page.wait("live", "#status")


def test_a_broker_with_no_tokens_offers_no_sign_in_and_ends_an_old_one(page, processes):
    page.open(processes.broker("--http", "127.0.0.1:0"))
    page.evaluate("sessionStorage.setItem('token', 'from an earlier run')")
    page.driver.refresh()
    page.wait("You have been signed out", "#alerts")
    assert not page.texts("#account button") and stored(page) == [[], [], "", ""]
